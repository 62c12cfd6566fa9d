"""The parts of the page, as a person finds them, and what someone else does meanwhile."""

import time

import httpx


def rows(page):
    return page.get_by_role("table", name="Tasks").get_by_role("link")


def row(page, id):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=id, exact=True))


def header(page):
    return page.get_by_role("banner")


def button(parent, name):
    return parent.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def card(page, text):
    return region(page, "Approvals").get_by_role("listitem").filter(has_text=text)


def submit(url, token=None, wait=False, **task):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    body = {"input": "Hello.", **task}
    response = httpx.post(f"{url}/v1/tasks", params={"wait": wait}, json=body, headers=headers, timeout=30)
    return response.raise_for_status().json()


def waiting(url, count):
    """What waits for a person, once there are `count` of them."""
    deadline = time.monotonic() + 30
    while len(approvals := httpx.get(f"{url}/v1/approvals").json()["approvals"]) != count:
        assert time.monotonic() < deadline, approvals
        time.sleep(0.05)
    return approvals
