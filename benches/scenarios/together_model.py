"""The model of `together.py`, and its record of every reply that it billed.

Each reply has a number, which it puts into its call or its answer. So whatever comes of a reply names it.
"""

import base64
import json
import random
import re
from dataclasses import dataclass
from typing import Any

from provider import BYTES_PER_TOKEN, INPUT_PRICE, OUTPUT_PRICE

Json = dict[str, Any]

BATCH_SHARE = 0.5
# Most of a request's cost, and billed at its worst case, so that the bill comes close to the cap.
IMAGE_TOKENS = 4000
GIF = base64.b64decode("R0lGODlhAQABAAAAADs=")
JUDGE = "judge"


def scan(row: int) -> bytes:
    return GIF + str(row).encode()


def is_rejected(row: int) -> bool:
    return row % 29 == 7


def tools_of(row: int) -> list[str]:
    """What the clerk calls, in turn."""
    return ["look_up", "pay", "refund"] if row % 3 == 0 else ["look_up", "pay"]


@dataclass(frozen=True)
class Step:
    """What should be paid for once."""

    is_redo: bool
    row: int
    # A tool's name, "answer" or JUDGE.
    name: str


@dataclass(frozen=True)
class Billed:
    step: Step
    member: str
    in_batch: bool
    input_tokens: int
    output_tokens: int
    # The earlier reply that the request went on from, and whether that one's call was said to have succeeded.
    after: int | None
    call_succeeded: bool
    has_own_scan: bool
    # The judge's.
    is_good: bool

    @property
    def cost(self) -> float:
        share = BATCH_SHARE if self.in_batch else 1
        return share * (self.input_tokens * INPUT_PRICE + self.output_tokens * OUTPUT_PRICE) / 1e6


class Model:
    """A clerk that makes each call once, whatever becomes of it, and a judge that finds a third of the answers bad."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.is_redo = False
        self.replies: list[Billed] = []

    def bill(self) -> float:
        return sum(reply.cost for reply in self.replies)

    def complete(self, request: Json, member: str, in_batch: bool) -> tuple[int, Json]:
        messages = request["messages"]
        if messages[0]["content"] == "Say OK.":
            # A control request is free here, since the provider cannot know which row's bill it goes on.
            choice = {"index": 0, "message": {"role": "assistant", "content": "OK."}, "finish_reason": "stop"}
            usage = {"prompt_tokens": 0, "completion_tokens": 0}
            return 200, {"model": request["model"], "choices": [choice], "usage": usage}
        parts = {part["type"]: part for part in messages[0]["content"]}
        prompt, image = parts["text"]["text"], parts.get("image_url", {}).get("image_url", {}).get("url", "")
        row = int(re.findall(r"ticket (\d+)", prompt)[0])
        if is_rejected(row):
            return 400, {"error": {"message": "This ticket is not allowed."}}

        calls = [message["tool_calls"][0] for message in messages if message["role"] == "assistant"]
        after: int | None
        if request["model"] == JUDGE:
            name, after = JUDGE, number_of(prompt)
        else:
            name, after = [*tools_of(row), "answer"][len(calls)], number_of(calls[-1]["id"]) if calls else None
        step = Step(self.is_redo, row, name)
        rng = random.Random(f"{self.seed} {step}")
        reply = Billed(
            step,
            member,
            in_batch,
            input_tokens=IMAGE_TOKENS + len(json.dumps(request)) // BYTES_PER_TOKEN,
            output_tokens=min(rng.randint(20, 60), request["max_tokens"]),
            after=after,
            call_succeeded=bool(calls) and json.loads(messages[-1]["content"])["success"],
            has_own_scan=image == f"data:image/gif;base64,{base64.b64encode(scan(row)).decode()}",
            is_good=rng.random() > 1 / 3,
        )
        self.replies.append(reply)
        return 200, {"model": request["model"], **chat_body(reply, len(self.replies) - 1)}


def number_of(text: str) -> int:
    return int(re.findall(r"reply-(\d+)", text)[0])


def chat_body(reply: Billed, number: int) -> Json:
    message: Json = {"role": "assistant", "content": f"reply-{number}"}
    if reply.step.name == JUDGE:
        message["content"] = "good" if reply.is_good else "bad"
    elif reply.step.name != "answer":
        function = {"name": reply.step.name, "arguments": json.dumps({"reply": number})}
        message["tool_calls"] = [{"id": f"reply-{number}", "type": "function", "function": function}]
    reason = "tool_calls" if "tool_calls" in message else "stop"
    usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}
