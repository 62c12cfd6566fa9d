"""The page says how a run stands, and when it cannot know."""

import re
import signal

import httpx
import pytest
from playwright.sync_api import expect

from screen import button, header, region, row, rows, submit


def test_a_killed_run_is_interrupted_and_its_lost_request_is_in_doubt(regie, provider, page):
    job = regie.job({"lost": "Wait|for it."})
    run = regie.start(*job)
    assert provider.stalled.wait(30)
    url = regie.view()
    page.goto(f"{url}/#task=lost")
    conversation = region(page, "Conversation")
    expect(header(page)).to_contain_text("out.jsonl.db")
    expect(header(page)).to_contain_text("Running")
    expect(conversation.get_by_role("list", name="Timeline")).to_contain_text("in flight")
    expect(region(page, "Spend")).to_contain_text("reserved")

    run.kill()
    expect(header(page)).to_contain_text("Interrupted")
    expect(region(page, "Notices")).to_contain_text("run the same command again")
    expect(row(page, "lost")).to_contain_text("interrupted")
    expect(region(page, "Spend")).to_contain_text("in doubt")
    expect(button(page, "Pause")).to_be_hidden()

    provider.go_on.set()
    regie.run(*job)
    expect(header(page)).to_contain_text("Finished")
    expect(region(page, "Notices")).to_be_hidden()
    expect(region(page, "Spend")).not_to_contain_text("reserved")
    expect(conversation).to_contain_text("Completed")
    expect(conversation.get_by_role("list", name="Timeline")).to_contain_text("lost")
    steps = conversation.get_by_role("list", name="Messages").inner_text()
    amounts = [float(amount) for amount in re.findall(r"\$([\d.]+)", steps)]
    assert len(amounts) == 2
    cost = httpx.get(f"{url}/v1/tasks/lost").json()["cost_usd"]
    assert sum(amounts) == pytest.approx(cost, rel=0.01)
    total = re.search(r"\$([\d.]+) at most", conversation.inner_text())
    assert float(total[1]) == pytest.approx(cost, rel=0.01)
    expect(row(page, "lost")).to_contain_text("in doubt")
    listed = [float(amount) for amount in re.findall(r"\$([\d.]+)", row(page, "lost").inner_text())]
    assert listed == pytest.approx(amounts[::-1], rel=0.01)


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [("Hello.", ["--budget", "0.006"], "budget"), ("status 401 That key is revoked.", [], "revoked")],
)
def test_a_run_that_stopped_says_why_and_how_to_go_on(regie, provider, page, prompt, options, cause):
    provider.replies["Hello."] = "Long. " * 150
    regie.run(*regie.job(dict.fromkeys("abc", prompt), *options), exit_code=3)
    page.goto(regie.view())
    expect(header(page)).to_contain_text("Stopped early")
    expect(region(page, "Notices")).to_contain_text(cause)
    expect(region(page, "Notices")).to_contain_text("run the same command again")
    expect(region(page, "Progress")).to_contain_text(re.compile(r"[23] left"))
    expect(rows(page).first).to_be_visible()
    expect(page.get_by_role("table", name="Tasks")).not_to_contain_text("running")


def test_a_queued_task_and_a_stopping_server_are_named(regie, provider, page):
    url = regie.serve("--concurrency", "1")
    submit(url, id="first", agent="parrot", input="Wait|for it.")
    assert provider.stalled.wait(30)
    submit(url, id="second", agent="parrot")
    page.goto(url)
    expect(header(page)).to_contain_text("Serving")
    expect(row(page, "first")).to_contain_text("running")
    expect(row(page, "second")).to_contain_text("queued")
    regie.servers[0].terminate()
    expect(header(page)).to_contain_text("Stopping")


def test_a_server_that_hangs_is_reported_in_view_until_it_answers(regie, page):
    regie.batch("greeter", [f"row-{number}" for number in range(25)])
    page.goto(regie.view())
    expect(header(page)).to_contain_text("Finished")
    button(page, "Next").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 100
    notice = page.get_by_role("alert").filter(has_text="not answering")
    regie.servers[0].send_signal(signal.SIGSTOP)
    try:
        expect(notice).to_be_in_viewport()
        expect(header(page).get_by_text("Out of date")).to_be_in_viewport()
    finally:
        regie.servers[0].send_signal(signal.SIGCONT)
    expect(header(page)).to_contain_text("Finished")
    expect(notice).to_be_hidden()


def test_an_open_page_follows_a_fresh_start(regie, provider, page):
    regie.run(*regie.job({"old-1": "One.", "old-2": "Two."}))
    page.goto(regie.view())
    expect(region(page, "Progress")).to_contain_text("2 of 2")
    regie.run(*regie.job({"new": "Three."}, "--fresh"))
    expect(rows(page)).to_have_text(["new"])
    expect(region(page, "Progress")).to_contain_text("1 of 1")


def test_the_list_follows_under_a_search_and_says_when_it_is_held(regie, page):
    url = regie.serve()
    submit(url, id="pear-1", agent="greeter", wait=True)
    page.goto(f"{url}/#q=pear&sort=newest")
    expect(rows(page)).to_have_text(["pear-1"])
    submit(url, id="pear-2", agent="greeter", wait=True)
    expect(rows(page)).to_have_text(["pear-2", "pear-1"])
    expect(region(page, "Progress")).to_contain_text("2 of 2")
    expect(region(page, "Spend")).to_contain_text("Simulated money is not billed")

    rows(page).first.hover()
    submit(url, id="pear-3", agent="greeter", wait=True)
    expect(region(page, "Tasks")).to_contain_text("Held while you point at it")
    expect(rows(page)).to_have_text(["pear-2", "pear-1"])
    page.mouse.move(0, 0)
    expect(rows(page)).to_have_text(["pear-3", "pear-2", "pear-1"])
    expect(region(page, "Tasks")).not_to_contain_text("Held")


def test_every_failure_is_counted_once_and_under_its_own_status(regie, provider, page):
    causes = ["422 Unfit.", "422 Unfit.", "422 Unfit.", "400 Unfit.", "400 Unfit.", "400 Odd.", "400 Off.", "400 Bad."]
    prompts = {"fine": "Fine."} | {f"bad-{number}": f"status {cause}" for number, cause in enumerate(causes)}
    regie.run(*regie.job(prompts, "--concurrency", "1"), exit_code=1)
    regie.run(*regie.job(prompts, "--retry", "all"), exit_code=1)
    page.goto(regie.view())
    failures = region(page, "Failures by cause")
    expect(failures).to_contain_text(re.compile(r"3 × [^×]*422"))
    expect(failures).to_contain_text(re.compile(r"2 × [^×]*400"))
    expect(failures).to_contain_text("and 2 tasks with 2 other messages")
    bars = page.get_by_role("img", name=re.compile("^Throughput")).locator("title").all_text_contents()
    assert sum(int(re.search(r"(\d+) tasks? in", bar)[1]) for bar in bars) == len(prompts)
