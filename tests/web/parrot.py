"""A script for the strict mock that says the prompt back, and fails or stalls when the prompt tells it to."""

import asyncio
import re
import threading
from contextlib import contextmanager

from strict_mock import Refusal, Reply, serving


class Parrot:
    """`status 400 WORDS` is answered with that error. A reply with a `|` stalls halfway until `go_on` is set."""

    def __init__(self):
        self.stalled = threading.Event()
        self.go_on = threading.Event()
        # The texts of each request's messages, without the system's.
        self.histories = []
        # A reply in place of the echo, by prompt.
        self.replies = {}
        self.table = ""

    async def script(self, request):
        self.histories.append(request.messages)
        prompt = request.messages[-1]
        if refusal := re.fullmatch(r"status (\d+) (.*)", prompt):
            return Refusal(int(refusal[1]), refusal[2])
        text = self.replies.get(prompt, prompt)
        return Reply(min(len(text), 1000), text=text.replace("|", ""), stall=self.stall if "|" in text else None)

    async def stall(self):
        self.stalled.set()
        while not self.go_on.is_set():
            await asyncio.sleep(0.02)

    def job_text(self):
        return f"""
[providers.near]
{self.table}

[models."near/parrot"]
price = {{ input = 1, output = 5 }}

[agents.parrot]
model = "near/parrot"
max_output_tokens = 1000
"""


@contextmanager
def serve_parrot():
    parrot = Parrot()
    with serving(parrot.script) as provider:
        parrot.table = provider.table()
        yield parrot
