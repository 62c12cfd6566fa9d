"""Any row of a job can be found, and found again."""

import pytest
from playwright.sync_api import expect

from conftest import Regie
from parrot import serve_parrot
from screen import button, region, row, rows

# Every id from 170 on holds "79" or has a prompt that does, and comes before the id 79.
PROMPTS = {str(number): f"Ticket 79{number}." for number in range(170, 225)} | {
    "79": "Plain.",
    "umlaut": 'Über "den" Fluss.',
    "dear": "A long answer. " * 20,
    "short": "No",
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    regie = Regie(tmp_path_factory.mktemp("finding"))
    with serve_parrot() as provider:
        regie.add_to_job(provider.job_text())
        regie.add_to_job('[scores.size]\nvalue = "output | length"\n')
        regie.run(*regie.job(PROMPTS, "--concurrency", "1"))
    yield regie.view()
    regie.close()


def test_rows_are_sorted_and_counted(url, page):
    page.goto(url)
    expect(region(page, "Tasks")).to_contain_text("59 tasks")
    for order, first in [("newest first", "short"), ("most expensive first", "dear"), ("oldest first", "170")]:
        page.get_by_label("Order").select_option(label=order)
        expect(rows(page).first).to_have_text(first)
    expect(region(page, "Score size")).to_contain_text("over 59 rows")
    region(page, "Score size").get_by_role("link", name="Lowest first").click()
    expect(rows(page).first).to_have_text("short")
    expect(row(page, "short")).to_contain_text("size 2")
    expect(page.get_by_label("Order")).to_have_value("score:size")


def test_the_search_reads_what_was_said_and_puts_an_exact_id_first(url, page):
    page.goto(url)
    search = page.get_by_label("Search tasks")
    search.fill('über "den"')
    expect(rows(page)).to_have_text(["umlaut"])
    search.fill("token")
    expect(region(page, "Tasks")).to_contain_text("No task matches.")
    search.fill("79")
    expect(region(page, "Tasks")).to_contain_text("56 tasks found")
    expect(rows(page).first).to_have_text("79")


def test_the_address_keeps_the_place(url, page):
    page.goto(url)
    expect(region(page, "Tasks")).to_contain_text("Page 1 of 3")
    button(page, "Next").click()
    expect(rows(page).first).to_have_text("195")
    row(page, "219").click()
    expect(region(page, "Conversation")).to_contain_text("Ticket 79219.")
    shared = page.url
    page.go_back()
    expect(region(page, "Conversation")).to_be_hidden()
    expect(row(page, "219")).to_be_in_viewport()

    page.get_by_label("Search tasks").fill("fluss")
    expect(rows(page)).to_have_text(["umlaut"])
    page.go_back()
    expect(region(page, "Tasks")).to_contain_text("Page 2 of 3")
    expect(page.get_by_label("Search tasks")).to_have_value("")

    page.goto("about:blank")
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(shared)
    expect(region(page, "Score size")).to_be_visible()
    expect(region(page, "Conversation").get_by_role("heading", name="219")).to_be_in_viewport()
    expect(region(page, "Tasks")).to_contain_text("Page 2 of 3")

    page.goto(f"{url}/#page=99")
    expect(region(page, "Tasks")).to_contain_text("Page 3 of 3")


def test_the_slowest_row_and_those_with_failed_calls_are_listed(regie, page):
    regie.add_to_job("""
[agents.fumbler]
model = "sim/demo"
tools = ["broken"]

[tools.broken]
description = "Fails, slowly."
input_schema = { type = "object" }
command = ["sh", "-c", "sleep 1; exit 1"]
idempotent = true
""")
    regie.batch("greeter", ["fine"])
    regie.batch("fumbler", ["fumbled"])
    page.goto(regie.view())
    page.get_by_label("Order").select_option(label="slowest first")
    expect(rows(page)).to_have_text(["fumbled", "fine"])
    page.get_by_role("link", name="List the tasks with failed calls").click()
    expect(rows(page)).to_have_text(["fumbled"])
    expect(row(page, "fumbled")).to_contain_text("failed call")
    page.get_by_label("With failed calls").uncheck()
    expect(rows(page)).to_have_count(2)
