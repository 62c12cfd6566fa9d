"""What a caller of the task routes may get wrong, and how the server stops."""

import httpx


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
