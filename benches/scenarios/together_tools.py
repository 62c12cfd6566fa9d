"""The Python tools of `together.py`. Each passes its call on to the scenario's service, which keeps the record."""

import json
import os
from contextlib import closing
from http.client import HTTPConnection


def look_up(reply: int, idempotency_key: str) -> str:
    """Reads the ticket's order."""
    return send("look_up", reply, idempotency_key)


def pay(reply: int, idempotency_key: str) -> str:
    """Pays the order."""
    return send("pay", reply, idempotency_key)


def refund(reply: int, idempotency_key: str) -> str:
    """Refunds the order."""
    return send("refund", reply, idempotency_key)


def send(tool: str, reply: int, key: str) -> str:
    with closing(HTTPConnection(os.environ["SERVICE"], timeout=60)) as connection:
        connection.request("POST", "/tool", json.dumps({"tool": tool, "reply": reply, "key": key}))
        if connection.getresponse().status != 200:
            raise ConnectionRefusedError("the service is down")
    return "Done."
