"""What a caller of the task routes may get wrong, and how the server stops."""

import httpx

from screen import submit, waiting


def test_an_unknown_query_parameter_is_refused_by_name(regie):
    response = httpx.get(f"{regie.serve()}/v1/tasks?status=failed")
    assert response.status_code == 400
    assert "`state`" in response.json()["error"]["message"]


def test_a_task_that_was_waited_for_reads_the_same_from_the_store(regie):
    url, body = regie.serve(), {"input": "Hello.", "id": "first", "session": "one"}
    waited = httpx.post(f"{url}/v1/tasks?wait=true", json=body, timeout=30).json()
    assert (waited["id"], waited["session"], waited["status"]) == ("first", "one", "completed")
    assert httpx.get(f"{url}/v1/tasks/first").json() == waited
    assert httpx.post(f"{url}/v1/tasks?wait=true", json=body).json() == waited


def test_tasks_queued_behind_a_parked_one_do_not_hold_up_a_stop(regie):
    url = regie.serve()
    for text in ("Refund it.", "Thank you."):
        httpx.post(f"{url}/v1/tasks", json={"input": text, "agent": "clerk", "session": "one"}).raise_for_status()
    (server,) = regie.servers
    server.terminate()
    # Tasks that could still take a step would get 15 seconds.
    assert server.wait(12) == 143


def test_admins_who_use_the_same_names_do_not_meet(regie, provider):
    ada, bob = (regie.add_user(name, "admin = true") for name in ("ada", "bob"))
    shop = regie.add_user("shop")
    url = regie.serve()
    same = {"agent": "parrot", "id": "one", "session": "chat", "wait": True}
    for token, text in [(ada, "Ada's."), (bob, "Bob's."), (shop, "The shop's.")]:
        assert submit(url, token, input=text, **same)["output"] == text
    submit(url, ada, input="An intrusion.", agent="parrot", session="shop/chat", wait=True)
    submit(url, shop, input="More.", agent="parrot", session="chat", wait=True)
    assert provider.histories[1] == ["Bob's."]
    assert provider.histories[-1] == ["The shop's.", "The shop's.", "More."]


def test_a_sessions_next_message_answers_its_question(regie):
    regie.add_to_job('[agents.asker]\nmodel = "sim/demo"\nask_user = true\n')
    job = regie.folder / "job.toml"
    job.write_text(job.read_text().replace("calls = 2", "calls = 1"))
    url = regie.serve()
    submit(url, id="first", agent="asker", session="chat")
    waiting(url, 1)
    answered = submit(url, input="By Friday.", agent="asker", session="chat", wait=True)
    assert (answered["id"], answered["status"]) == ("first", "completed")
    assert "By Friday." in httpx.get(f"{url}/v1/tasks/first/steps").text


def test_a_server_does_not_start_without_an_agent_that_an_open_task_needs(regie):
    url = regie.serve()
    submit(url, id="refund", agent="clerk")
    asked = waiting(url, 2)
    regie.close()
    job = regie.folder / "job.toml"
    whole = job.read_text()
    job.write_text(whole.replace("[agents.clerk]", "[agents.teller]"))
    regie.run("serve", "job.toml", "--store", "server.db", "--listen", "127.0.0.1:0", exit_code=2)
    job.write_text(whole)
    assert waiting(regie.serve(), 2) == asked
