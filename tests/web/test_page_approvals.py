"""A person decides the call that they have read, and learns whether their decision counted."""

import httpx
import pytest
from playwright.sync_api import expect

from screen import button, card, region, submit, waiting


@pytest.fixture
def url(regie):
    """A server whose agent `payer` makes one call, which needs approval."""
    job = regie.folder / "job.toml"
    job.write_text(job.read_text().replace("calls = 2", "calls = 1"))
    regie.add_to_job(r"""
[agents.payer]
model = "sim/demo"
tools = ["pay"]

[tools.pay]
description = "Pays."
input_schema = { type = "object", properties = { to = { const = "a\u3164b\ufe0fc\u034fd\u2028e" } }, required = ["to"] }
command = ["echo", "paid"]
approval = true
""")
    return regie.serve()


def ask(url, *ids):
    for number, id in enumerate(ids, 1):
        submit(url, id=id, agent="payer")
        approvals = waiting(url, number)
    return approvals


def approve_elsewhere(url, approval):
    httpx.post(f"{url}/v1/approvals/{approval['id']}", json={"decision": "approve"}).raise_for_status()


def point_at(page, target):
    expect(target).to_be_enabled()
    target.hover()
    box = target.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_card_that_is_decided_elsewhere_keeps_its_place(url, page):
    small, large = ask(url, "small", "large")
    page.goto(url)
    spot = point_at(page, button(card(page, "small"), "Approve"))
    distance = card(page, "large").bounding_box()["y"] - card(page, "small").bounding_box()["y"]
    approve_elsewhere(url, small)
    expect(card(page, "small")).to_contain_text("decided elsewhere")
    expect(button(card(page, "large"), "Approve")).to_be_enabled()
    page.mouse.click(*spot)
    assert card(page, "large").bounding_box()["y"] - card(page, "small").bounding_box()["y"] == distance
    expect(region(page, "Progress")).to_contain_text("1 of 2")
    assert waiting(url, 1) == [large]


def test_a_card_that_has_just_moved_takes_no_click(url, page):
    _, large = ask(url, "small", "large")
    page.goto(url)
    point_at(page, button(card(page, "small"), "Approve"))
    decisions = []
    page.on("request", lambda request: request.method == "POST" and decisions.append(request.url))
    # In the page, so that a slow machine cannot let the moment pass.
    button(card(page, "large"), "Approve").evaluate("""approve => {
        const list = approve.closest("ul");
        new MutationObserver(() => approve.click()).observe(list, { childList: true });
    }""")
    button(card(page, "small"), "Approve").click()
    expect(card(page, "small")).to_have_count(0)
    expect(button(card(page, "large"), "Approve")).to_be_enabled()
    assert len(decisions) == 1
    assert waiting(url, 1) == [large]


def test_a_denial_that_came_too_late_says_so(url, page):
    (approval,) = ask(url, "late")

    def lose_the_race(route):
        approve_elsewhere(url, approval)
        submit(url, id="late", agent="payer", wait=True)
        route.continue_()

    page.route("**/approvals/*", lose_the_race)
    page.goto(url)
    button(card(page, "late"), "Deny").click()
    expect(card(page, "late")).to_contain_text("Not denied")
    expect(region(page, "Approvals")).to_contain_text("The decision that counts: Approved.")


def test_any_waiting_call_can_be_read_exactly_and_decided(url, page):
    ask(url, *(f"order-{number}" for number in range(8)))
    page.goto(url)
    expect(region(page, "Approvals")).to_contain_text("5 of 8")
    expect(card(page, "order-0")).to_contain_text(r"a\u{3164}b\u{fe0f}c\u{34f}d\u{2028}e")

    page.get_by_label("Search what waits").fill("ORDER-7")
    expect(card(page, "order-")).to_have_count(1)
    button(card(page, "order-7"), "Approve").click()
    expect(region(page, "Approvals")).to_contain_text("Approved pay for task order-7.")
    page.get_by_label("Search what waits").fill("")
    button(page, "Show more").click()
    button(card(page, "order-6"), "Deny").click()
    expect(card(page, "order-")).to_have_count(6)
    assert [approval["task"] for approval in waiting(url, 6)] == [f"order-{number}" for number in range(6)]


def test_a_call_behind_a_thousand_others_can_be_found_and_decided(url, page):
    with httpx.Client() as client:
        for number in range(1005):
            client.post(f"{url}/v1/tasks", json={"id": f"old-{number}", "agent": "payer", "input": "Pay."})
    page.goto(url)
    expect(region(page, "Approvals")).to_contain_text("5 of 1,005")
    submit(url, id="newest", agent="payer")
    page.get_by_label("Search what waits").fill("newest")
    button(card(page, "newest"), "Approve").click()
    expect(region(page, "Approvals")).to_contain_text("Approved pay for task newest.")
