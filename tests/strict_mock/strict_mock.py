"""Scripts the strict mock provider from Python. Build it with `cargo build --example strict_mock`."""

import asyncio
import json
import random
import re
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).resolve().parents[2] / "target/debug/examples/strict_mock"
# US dollars per million tokens, as for a mid-sized hosted model.
INPUT_PRICE, OUTPUT_PRICE = 3, 15
LONGEST_LINE = 64 << 20


@dataclass(frozen=True)
class Request:
    model: str
    # What the user and the model have said so far.
    messages: list[str]
    # The number of the ticket in the prompt.
    row: int
    # From 1.
    turn: int
    after_failed_call: bool
    is_abandoned: Callable[[], bool]


@dataclass(frozen=True)
class Reply:
    tokens: int = 200
    # Of the tool `work`. Without any, the reply is the answer.
    call_ids: tuple[str, ...] = ()
    text: str = "Done."
    # If given, the reply stalls halfway through its text until this has returned.
    stall: Callable[[], Awaitable[object]] | None = None


@dataclass(frozen=True)
class Refusal:
    """It is never billed."""

    status: int
    message: str


@dataclass(frozen=True)
class LimitInStream:
    """A rate limit as OpenAI's Responses reports it: a 200, and then a failed response. It is never billed."""


Outcome = Reply | Refusal | LimitInStream
Script = Callable[[Request], Awaitable[Outcome]]


class Provider:
    """The running mock, and its bill. Any path that is no model's is the backend of an HTTP tool."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.url = ""
        self.key = ""
        self.tool_status: Callable[[], int] = lambda: 200
        self.requests = 0
        self.served = 0
        self.bill = 0.0
        self.bill_by_row: defaultdict[int, float] = defaultdict(float)
        self.complaints: list[str] = []
        self._open: set[int] = set()

    def table(self) -> str:
        """The keys of a `[providers.NAME]` that leads here."""
        return f'base_url = "{self.url}/v1"\nheaders.Authorization = "Bearer {self.key}"'

    async def run(self, started: Future[None], stop: Future[None]) -> None:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(PROGRAM, stdin=pipe, stdout=pipe, limit=LONGEST_LINE)
        assert process.stdin and process.stdout
        self._orders = process.stdin
        hello = json.loads(await process.stdout.readline())
        self.url, self.key = hello["url"], hello["key"]
        started.set_result(None)
        reader = asyncio.create_task(self._read(process.stdout))
        await asyncio.wrap_future(stop)
        reader.cancel()
        process.kill()
        await process.communicate()

    async def _read(self, lines: asyncio.StreamReader) -> None:
        async with asyncio.TaskGroup() as answers:
            async for line in lines:
                match report := json.loads(line):
                    case {"closed": number}:
                        self._open.discard(number)
                    case {"malformed": why}:
                        self.complaints.append(why)
                    case {"tool": _}:
                        self._order(report["id"], status=self.tool_status())
                    case _:
                        self._open.add(report["id"])
                        answers.create_task(self._answer(report))

    def _order(self, number: int, **order: object) -> None:
        self._orders.write(json.dumps({"id": number, **order}).encode() + b"\n")

    async def _answer(self, report: dict[str, Any]) -> None:
        self.requests += 1
        number, messages = report["id"], report["messages"]
        ticket = re.search(r"ticket (\d+)", messages[0])
        row = int(ticket[1]) if ticket else -1
        request = Request(
            report["model"],
            messages,
            row,
            report["turn"],
            report["after_failed_call"],
            lambda: number not in self._open,
        )
        match await self.script(request):
            case Refusal(status, message):
                self._order(number, status=status, text=message)
            case LimitInStream():
                error = {"code": "rate_limit_exceeded", "message": "Rate limit reached."}
                created = {"type": "response.created", "response": {"status": "in_progress", "output": []}}
                failed = {"type": "response.failed", "response": {"status": "failed", "output": [], "error": error}}
                self._order(number, events=[created, failed])
            case Reply(tokens, ids, text, stall):
                # Billed even if the client has left.
                output_tokens = min(tokens, report["max_output_tokens"])
                cost = (report["input_tokens"] * INPUT_PRICE + output_tokens * OUTPUT_PRICE) / 1e6
                self.bill += cost
                self.bill_by_row[row] += cost
                self.served += 1
                # The arguments differ, or the task would count as stuck.
                calls = [{"step": f"{id}.{n}"} for n, id in enumerate(ids)]
                call_id = ids[0] if ids else None
                self._order(number, text=text, tokens=tokens, calls=calls, call_id=call_id, stalls=bool(stall))
                if stall:
                    await stall()
                    self._order(number)


def steady(seconds: float, turns: int = 1, tokens: int = 200) -> Script:
    """A model that calls the tool in each turn but the last. `seconds` is the mean time of a reply."""

    async def script(request: Request) -> Outcome:
        # With equal times, requests would come in waves. Seeded, so that two runs can be compared.
        await asyncio.sleep(seconds * random.Random(f"{request.row}.{request.turn}").uniform(0.75, 1.25))
        return Reply(tokens, (f"call_{request.turn}",) if request.turn < turns else ())

    return script


@contextmanager
def serving(script: Script) -> Iterator[Provider]:
    """Runs the mock, and the script on a thread of its own. It fails if any request was malformed."""
    assert PROGRAM.is_file(), f"{PROGRAM} is missing: run `cargo build --example strict_mock`"
    provider = Provider(script)
    started: Future[None] = Future()
    stop: Future[None] = Future()
    thread = threading.Thread(target=asyncio.run, args=[provider.run(started, stop)], daemon=True)
    thread.start()
    started.result(timeout=60)
    try:
        yield provider
    finally:
        stop.set_result(None)
        thread.join()
    assert not provider.complaints, f"the mock refused a request: {provider.complaints[0]}"
