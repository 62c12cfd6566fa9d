"""Submitting tasks, holding sessions, steering a run and comparing two."""

import base64
import re

import httpx
from playwright.sync_api import expect

from screen import button, header, region, rows, submit

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    button(page, "Send").click()


def test_a_session_is_begun_watched_continued_and_erased(regie, provider, page):
    url = regie.serve()
    page.goto(url)
    page.get_by_label("Agent").select_option("parrot")
    page.get_by_label("Session", exact=True).fill("picnic")
    send(page, "Bring bread| and plums.")
    conversation = region(page, "Conversation")
    expect(region(page, "Reply being written")).to_have_text("Being written…Bring bread")
    provider.go_on.set()
    expect(conversation).to_contain_text("Bring bread and plums.")
    expect(region(page, "Reply being written")).to_be_hidden()

    page.reload()
    button(conversation, "Continue this session").click()
    page.keyboard.type("And a/knife.")
    page.keyboard.press("Control+Enter")
    expect(conversation).to_contain_text("And a/knife.")
    expect(conversation).to_contain_text("Completed")
    assert provider.histories[-1][1:] == ["Bring bread and plums.", "And a/knife."]

    page.goto("about:blank")
    page.goto(url)
    sessions = region(page, "Sessions")
    sessions.get_by_text("Sessions", exact=True).click()
    expect(sessions).to_contain_text("2 tasks")
    button(sessions, "Continue").click()
    expect(page.get_by_label("Agent")).to_have_value("parrot")
    send(page, "status 400 No quinces here.")
    expect(region(page, "Failures by cause")).to_contain_text("quinces")

    page.once("dialog", lambda dialog: dialog.accept())
    button(sessions, "Erase").click()
    expect(sessions).to_contain_text("0 sessions")
    expect(page.locator("body")).not_to_contain_text(re.compile("plums|quinces"))
    for file in regie.folder.glob("server.db*"):
        assert not re.search(b"plums|quinces", file.read_bytes()), file.name


def test_a_refused_submission_keeps_its_text_and_says_why(regie, page):
    url = regie.serve()
    submit(url, id="taken", agent="greeter", wait=True)
    page.goto(url)
    form = page.get_by_role("form", name="New task")
    form.get_by_text("Attachments, fields and id").click()
    page.get_by_label("Task id").fill("taken")
    send(page, "Something else.")
    expect(form).to_contain_text("task taken exists, with another input")
    expect(page.get_by_label("Message", exact=True)).to_have_value("Something else.")

    page.get_by_label("Task id").fill("free")
    page.get_by_label("JSON object").check()
    button(page, "Send").click()
    expect(form).to_contain_text("The fields are not JSON")
    send(page, '{"prompt": "From a field."}')
    expect(region(page, "Conversation")).to_contain_text("From a field.")
    expect(form).not_to_contain_text("not JSON")


def test_an_image_is_attached_shown_and_saved_with_a_token(regie, page):
    token = regie.add_user("ada")
    page.goto(regie.serve())
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")
    page.get_by_text("Attachments, fields and id").click()
    page.get_by_label("Images and PDFs").set_input_files({"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL})
    send(page, "What is this?")
    expect(region(page, "Conversation")).to_contain_text("Completed")
    attachments = page.get_by_role("list", name="Attachments")
    expect(attachments.get_by_role("img")).to_be_visible()
    with page.expect_download() as download:
        attachments.get_by_role("button", name="Save").click()
    assert download.value.path().read_bytes() == PIXEL


def test_a_live_run_is_steered_from_its_view(regie, provider, page):
    regie.start(*regie.job({"slow": "Wait|for it."}))
    assert provider.stalled.wait(30)
    url = regie.view()
    page.goto(url)
    expect(page.get_by_label("Budget")).to_have_value("50")
    expect(page.get_by_role("form", name="New task")).to_be_hidden()
    button(page, "Pause").click()
    expect(header(page)).to_contain_text("Paused")

    page.get_by_label("Budget").fill("12.5")
    page.get_by_label("Concurrency").fill("3")
    button(page, "Apply").click()
    expect(region(page, "Spend")).to_contain_text("of a $12.50 cap")
    button(page, "Resume").click()
    expect(header(page)).to_contain_text("Running")
    assert httpx.get(f"{url}/v1/overview").json()["report"]["live"]["stats"]["concurrency"] == 3

    regie.run("set", "out.jsonl.db", "--concurrency", "7")
    expect(page.get_by_label("Concurrency")).to_have_value("7")


def test_a_server_is_steered(regie, page):
    url = regie.serve()
    page.goto(url)
    button(page, "Pause").click()
    expect(header(page)).to_contain_text("Paused")
    page.get_by_label("Budget").fill("7")
    button(page, "Apply").click()
    expect(region(page, "Spend")).to_contain_text("of a $7.00 cap")
    submit(url, agent="greeter")
    button(page, "Resume").click()
    expect(region(page, "Progress")).to_contain_text("1 completed")


def test_two_stores_are_compared_row_by_row(regie, provider, page):
    regie.add_to_job('[scores.right]\nvalue = "output == input.prompt"\n')
    prompts = {f"q{number}": f"Answer {number}." for number in range(60)}
    regie.run(*regie.job(prompts | {"moved": "One question."}, "--concurrency", "1"))
    provider.replies = {f"Answer {number}.": f"<b>Wrong {number}.</b>" for number in range(5, 60)}
    regie.run(*regie.job(prompts | {"moved": "Another."}, "--concurrency", "1", output="other.jsonl"))
    page.goto(regie.view("other.jsonl.db"))

    comparison = region(page, "Comparison")
    expect(comparison).to_contain_text("A is out.jsonl.db, B is other.jsonl.db")
    expect(region(comparison, "Score right")).to_contain_text("100.0% in A, 8.3% in B")
    expect(region(comparison, "Score right")).to_contain_text("B is lower")
    expect(comparison).to_contain_text("1 row left out for having the same id and a different input")
    pairs = comparison.get_by_role("listitem")
    expect(pairs).to_have_count(50)
    a, b = (pairs.filter(has_text="Answer 12.").get_by_role("group", name=name) for name in "AB")
    expect(b).to_contain_text("<b>Wrong 12.</b>")
    assert a.bounding_box()["y"] == b.bounding_box()["y"]
    button(comparison, "Next").click()
    expect(pairs).to_have_count(5)
    id = pairs.first.get_by_role("link").inner_text()
    pairs.first.get_by_role("link").click()
    expect(region(page, "Conversation")).to_contain_text(prompts[id])
    expect(rows(page)).to_have_count(25)


def test_open_batches_and_a_tiers_saving_are_shown(regie, page):
    def add_batches(route):
        overview = route.fetch().json()
        batch = {"model": "far/demo", "requests": 1200, "sent_at": 1_800_000_000_000}
        overview["report"] |= {"open_batches": [batch], "tier_saving_usd": 4.5}
        route.fulfill(json=overview)

    page.goto(regie.serve())
    expect(region(page, "Spend")).to_be_visible()
    expect(region(page, "Open batches")).to_be_hidden()
    page.route("**/overview", add_batches)
    expect(region(page, "Open batches")).to_contain_text("far/demo · 1,200 requests")
    expect(region(page, "Spend")).to_contain_text("$4.50 saved")


def test_a_cancelled_task_says_that_its_call_may_have_taken_effect(regie, page):
    regie.add_to_job("""
[agents.sender]
model = "sim/demo"
tools = ["send"]

[tools.send]
description = "Sends, slowly."
input_schema = { type = "object" }
command = ["sleep", "60"]
timeout = "2m"
""")
    url = regie.serve()
    submit(url, id="letter", agent="sender")
    with httpx.stream("GET", f"{url}/v1/tasks/letter/events", timeout=30) as events:
        next(line for line in events.iter_lines() if "call_started" in line)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{url}/#task=letter")
    button(page, "Cancel task").click()
    expect(page.get_by_text("A call to send may have taken effect").first).to_be_visible()
