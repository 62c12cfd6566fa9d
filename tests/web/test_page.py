"""The web page, in headless Chromium."""

import json
import re

from playwright.sync_api import expect

from screen import card, region, rows, submit


def test_a_failure_is_found_and_read_and_a_call_approved(regie, page):
    regie.batch("reader", ["fine-1", "fine-2", "fine-3"])
    regie.batch("dawdler", ["slow"], exit_code=1)
    regie.batch("clerk", ["refund"], exit_code=3)
    page.goto(regie.view())

    expect(region(page, "Progress")).to_contain_text("4 of 5 tasks ended")
    expect(region(page, "Spend")).to_contain_text("of a $50.00 cap")
    expect(page.get_by_role("img", name=re.compile("^(Throughput|Cost|Latency):"))).to_have_count(3)
    expect(rows(page)).to_have_count(5)

    region(page, "Failures by cause").get_by_role("link", name="timeout").click()
    expect(rows(page)).to_have_text(["slow"])
    rows(page).click()
    conversation = region(page, "Conversation")
    expect(conversation).to_contain_text("Look into slow.")
    expect(conversation).to_contain_text("no answer within `timeout`")
    expect(conversation.get_by_role("list", name="Timeline").get_by_role("listitem")).to_have_count(3)

    expect(conversation).to_contain_text("<script>window.injected = true</script><img src=x")
    expect(conversation.locator("script, img")).to_have_count(0)
    assert page.evaluate("window.injected") is None

    card(page, "in full").get_by_role("button", name="Approve").click()
    expect(card(page, "in full")).to_have_count(0)
    assert [call["tool"] for call in json.loads(regie.run("approvals", "out.jsonl.db", "--json"))] == ["ask_user"]

    card(page, "A question").get_by_label("Your answer").fill("By Friday.")
    page.keyboard.press("Enter")
    expect(card(page, "A question")).to_have_count(0)

    # The next run acts on both decisions, and the open page follows it.
    regie.batch("clerk", [], exit_code=1)
    expect(region(page, "Progress")).to_contain_text("5 of 5 tasks ended")
    assert "refunded" in regie.run("show", "out.jsonl.db", "refund")


def test_the_list_is_paged_and_searched_by_keyboard(regie, page):
    ids = [f"row {number}/é?#" for number in range(30)]
    regie.batch("greeter", ids)
    page.goto(regie.view())

    expect(rows(page)).to_have_count(25)
    first = rows(page).all_text_contents()
    page.get_by_role("button", name="Next").press("Enter")
    expect(rows(page)).to_have_count(5)
    assert sorted(first + rows(page).all_text_contents()) == sorted(ids)
    expect(page.get_by_role("button", name="Next")).to_be_disabled()

    page.keyboard.press("/")
    page.keyboard.type("row 17/")
    expect(rows(page)).to_have_text([ids[17]])
    rows(page).press("Enter")
    expect(region(page, "Conversation")).to_contain_text(f"Look into {ids[17]}.")
    expect(region(page, "Conversation")).to_be_focused()
    page.keyboard.press("Escape")
    expect(region(page, "Conversation")).to_be_hidden()
    expect(rows(page)).to_be_focused()

    page.get_by_label("Search tasks").fill("no such words")
    expect(region(page, "Tasks")).to_contain_text("No task matches.")


def test_a_call_is_shown_exactly_and_denied_with_a_reason(regie, page):
    url = regie.serve()
    submit(url, id="refund", agent="clerk")
    page.goto(f"{url}/#task=refund")

    call = card(page, "in full")
    expect(call).to_contain_text('"order": 9007199254740993')
    expect(call).to_contain_text("Refund <b>the order</b>\\u{202e} in full.")
    call.get_by_label("Reason").fill("Already paid back.")
    call.get_by_role("button", name="Deny").click()
    expect(call).to_have_count(0)
    card(page, "A question").get_by_role("button", name="Deny").click()

    expect(region(page, "Conversation")).to_contain_text("Denied: Already paid back.")
    expect(region(page, "Conversation")).to_contain_text("Completed")


def test_a_traced_task_links_to_jaeger(regie, page):
    regie.batch("greeter", ["traced"])
    trace = "0af7651916cd43dd8448eb211c80319c"

    # Stands in for a collector, without which no task is traced.
    def add_trace(route):
        journal = route.fetch().json()
        steps = journal["steps"]
        traced = {"at": steps[0]["at"], "type": "traced", "traceparent": f"00-{trace}-b7ad6b7169203331-01"}
        route.fulfill(json=journal | {"steps": [steps[0], traced, *steps[1:]]})

    page.route("**/steps", add_trace)
    page.goto(f"{regie.view()}/#task=traced")
    link = page.get_by_role("link", name="Trace in Jaeger")
    expect(link).to_have_attribute("href", f"http://localhost:16686/trace/{trace}")


def test_a_running_task_is_cancelled(regie, page):
    url = regie.serve()
    submit(url, id="asleep", agent="sleeper")
    page.goto(f"{url}/#task=asleep")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel task").click()
    expect(region(page, "Failures by cause")).to_contain_text("cancelled")


def test_a_user_signs_in_and_sees_only_their_own_tasks(regie, page):
    tokens = {name: regie.add_user(name) for name in ("ada", "bob")}
    url = regie.serve()
    for name, token in tokens.items():
        submit(url, token, id=f"of-{name}", agent="clerk")
    page.goto(url)

    page.get_by_label("Token", exact=True).fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("did not accept that token")).to_be_visible()
    page.get_by_label("Token", exact=True).fill(tokens["ada"])
    page.keyboard.press("Enter")

    expect(rows(page)).to_have_text([re.compile("of-ada")])
    expect(card(page, "in full")).to_contain_text("Someone with the right to approve")
    expect(card(page, "A question").get_by_role("button", name="Answer")).to_be_visible()
    expect(region(page, "Overview")).to_be_hidden()
    expect(region(page, "Sessions")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    expect(page.get_by_role("button", name="Pause")).to_have_count(0)

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token", exact=True)).to_be_visible()


def test_a_pause_and_an_unavailable_model_are_shown(regie, page):
    def add_trouble(route):
        trouble = {"paused": True, "unavailable": {"far/retired": "<b>No such model.</b>"}}
        route.fulfill(json=route.fetch().json() | trouble)

    page.goto(regie.serve())
    expect(region(page, "Tasks")).to_contain_text("No tasks yet.")
    expect(region(page, "Notices")).to_be_hidden()
    page.route("**/overview", add_trouble)
    expect(region(page, "Notices")).to_contain_text("Paused")
    expect(region(page, "Notices")).to_contain_text("far/retired is unavailable: <b>No such model.</b>")
    page.unroute_all(behavior="ignoreErrors")


def test_doubt_and_the_detail_of_a_failed_call_are_shown(regie, page):
    regie.batch("greeter", ["odd"])

    def add_trouble(route):
        journal = route.fetch().json()
        start, *rest = journal["steps"]
        money = {"usd": 0.25, "tokens": 100}
        failure = {"call": 0, "tool": "pay", "result": '{"error": "no answer"}', "fault": "timeout"}
        reply = next(step for step in rest if step["type"] == "replied")
        added = [
            {"type": "requested", "model": "far/demo", "reserved": money, "pending": "lost"},
            {"type": "written_off", "model": "far/demo", "requests": 1, "released": money},
            reply | {"cut_off_at": 64},
            {"type": "call_ended", **failure, "outcome_unknown": True, "detail": "KeyError: 'iban'"},
        ]
        route.fulfill(json=journal | {"steps": [start, *({"at": start["at"]} | step for step in added), *rest]})

    page.route("**/steps", add_trouble)
    page.goto(f"{regie.view()}/#task=odd")
    for text in ["interrupted, $0.25 in doubt", "Written off", "cut off at 64 tokens", "outcome is unknown", "'iban'"]:
        expect(region(page, "Conversation")).to_contain_text(text)
    expect(region(page, "Spend")).to_contain_text("simulated")


def test_a_lost_server_is_reported(regie, page):
    page.goto(regie.serve())
    expect(region(page, "Tasks")).to_contain_text("No tasks yet.")
    regie.close()
    expect(page.get_by_role("alert").filter(has_text="No reply from the server")).to_be_visible()
