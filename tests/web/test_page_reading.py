"""What the page shows can be read, in any script and at any width."""

import json

from playwright.sync_api import expect

from screen import button, header, region, row, submit

FAMILY = "👩‍👩‍👧‍👦"

LEFT_EDGES = """(element, words) => words.map((word) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (walker.nextNode() && !walker.currentNode.data.includes(word));
    const range = new Range();
    range.setStart(walker.currentNode, walker.currentNode.data.indexOf(word));
    range.setEnd(walker.currentNode, range.startOffset + word.length);
    return range.getBoundingClientRect().left;
})"""

CUT_CELLS = "cells => cells.filter((cell) => cell.scrollWidth > cell.clientWidth).map((cell) => cell.textContent)"


def test_text_keeps_its_order_and_its_characters(regie, provider, page):
    sentences = {"hebrew": "שלום Regie עולם טוב", "arabic": "Regie مرحبا بالعالم الجميل"}
    regie.run(*regie.job(sentences | {"emoji": "x" * 695 + FAMILY * 3}))
    url = regie.view()
    for id, sentence in sentences.items():
        page.goto(f"{url}/#task={id}")
        messages = page.get_by_role("list", name="Messages")
        expect(messages).to_contain_text(sentence)
        for place in (messages, row(page, id)):
            edges = place.evaluate(LEFT_EDGES, sentence.split())
            assert edges == sorted(edges, reverse=True)

    page.goto(f"{url}/#task=emoji")
    expect(page.get_by_role("list", name="Messages").locator("pre").first).to_have_text("x" * 695 + "…")


def test_ids_and_small_costs_are_whole_on_a_phone(regie, provider, page):
    ids = ["T00000000000000000000000000000001", "T00000000000000000000000000000002"]
    regie.run(*regie.job(dict(zip(ids, ["Hi", "Hello"], strict=True))))
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"{regie.view()}/#task={ids[0]}")
    expect(region(page, "Conversation")).to_contain_text("Completed")
    # The mock counts one and two tokens of input, at $1 a million, and the replies have two and five, at $5.
    expect(row(page, ids[0])).to_contain_text("$0.000011")
    expect(row(page, ids[1])).to_contain_text("$0.000027")
    assert page.locator("#task-rows td").evaluate_all(CUT_CELLS) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_tools_result_is_laid_out_without_escapes(regie, page):
    result = json.dumps({"order": 9007199254740993, "note": 'Say "hi".\nThen go.', "items": [{"sku": "a"}, 2]})
    (regie.folder / "result.json").write_text(result)
    regie.add_to_job("""
[agents.looker]
model = "sim/demo"
tools = ["look"]

[tools.look]
description = "Looks an order up."
input_schema = { type = "object" }
command = ["cat", "result.json"]
""")
    regie.batch("looker", ["order"])
    page.goto(f"{regie.view()}/#task=order")
    shown = region(page, "Conversation").locator(".result pre").first.inner_text()
    assert shown == 'order: 9007199254740993\nnote:\n  Say "hi".\n  Then go.\nitems:\n  - sku: a\n  - 2'


def test_a_failed_cancel_can_be_repeated_and_its_error_goes_with_the_outage(regie, page):
    url = regie.serve()
    submit(url, id="asleep", agent="sleeper")
    page.goto(f"{url}/#task=asleep")
    page.on("dialog", lambda dialog: dialog.accept())
    conversation = region(page, "Conversation")
    expect(button(page, "Cancel task")).to_be_visible()

    page.route("**/v1/**", lambda route: route.abort())
    button(page, "Cancel task").click()
    expect(conversation).to_contain_text("may not have been done")
    expect(header(page)).to_contain_text("Out of date")
    page.unroute("**/v1/**")
    expect(header(page)).to_contain_text("Serving")
    expect(conversation).not_to_contain_text("may not have been done")
    button(page, "Cancel task").click()
    expect(conversation).to_contain_text("cancelled")
