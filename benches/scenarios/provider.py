"""A model server on loopback that a scenario scripts, with its own bill. It is also the backend of an HTTP tool."""

import asyncio
import json
import random
import re
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from harness import HOST

# US dollars per million tokens, as for a mid-sized hosted model.
INPUT_PRICE, OUTPUT_PRICE = 3, 15
BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class Request:
    model: str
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
    """Speaks Chat Completions, and enough of Responses for answers. Replies are plain, which Regie accepts."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.url = ""
        self.tool_status: Callable[[], int] = lambda: 200
        self.requests = 0
        self.served = 0
        self.bill = 0.0
        self.bill_by_row: defaultdict[int, float] = defaultdict(float)

    async def serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def is_abandoned() -> bool:
            return reader.at_eof() or writer.is_closing()

        with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                length = re.search(r"content-length: *(\d+)", head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                path = head.split()[1]
                if path == "/tool":
                    writer.write(response(self.tool_status(), "{}"))
                else:
                    writer.write(await self.complete(path, body, is_abandoned))
                await writer.drain()

    async def complete(self, path: str, body: bytes, is_abandoned: Callable[[], bool]) -> bytes:
        self.requests += 1
        fields = json.loads(body)
        messages = fields.get("messages", [])
        ticket = re.search(rb"ticket (\d+)", body)
        results = [message["content"] for message in messages if message["role"] == "tool"]
        request = Request(
            model=fields["model"],
            row=int(ticket[1]) if ticket else -1,
            turn=1 + sum(message["role"] == "assistant" for message in messages),
            after_failed_call=bool(results) and not json.loads(results[-1])["success"],
            is_abandoned=is_abandoned,
        )
        match await self.script(request):
            case Refusal(status, message):
                return response(status, json.dumps({"error": {"message": message}}))
            case LimitInStream():
                return response(200, failed_stream(), "text/event-stream")
            case Reply() as reply:
                input_tokens = len(body) // BYTES_PER_TOKEN
                output_tokens = min(reply.tokens, fields.get("max_tokens") or fields["max_output_tokens"])
                # Billed even if the client has left.
                cost = (input_tokens * INPUT_PRICE + output_tokens * OUTPUT_PRICE) / 1e6
                self.bill += cost
                self.bill_by_row[request.row] += cost
                self.served += 1
                encode = responses_body if path.endswith("/responses") else chat_body
                return response(200, json.dumps({"model": request.model, **encode(reply, input_tokens, output_tokens)}))


def response(status: int, body: str, kind: str = "application/json") -> bytes:
    return f"HTTP/1.1 {status} \r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def chat_body(reply: Reply, input_tokens: int, output_tokens: int) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": "Done."}
    reason = "stop"
    if output_tokens < reply.tokens:
        reason = "length"
    elif reply.call_ids:
        reason = "tool_calls"
        # The arguments differ, or the task would count as stuck.
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": "work", "arguments": json.dumps({"step": f"{id}.{n}"})}}
            for n, id in enumerate(reply.call_ids)
        ]
    usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}


def responses_body(reply: Reply, input_tokens: int, output_tokens: int) -> dict[str, Any]:
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    body = {"output": [message], "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens}}
    if output_tokens < reply.tokens:
        return {**body, "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return {**body, "status": "completed"}


def failed_stream() -> str:
    error = {"code": "rate_limit_exceeded", "message": "Rate limit reached."}
    events = [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.failed", "response": {"status": "failed", "output": [], "error": error}},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def steady(seconds: float, turns: int = 1, tokens: int = 200) -> Script:
    """A model that calls the tool in each turn but the last. `seconds` is the mean time of a reply."""

    async def script(request: Request) -> Outcome:
        # With equal times, requests would come in waves. Seeded, so that two runs can be compared.
        await asyncio.sleep(seconds * random.Random(f"{request.row}.{request.turn}").uniform(0.75, 1.25))
        return Reply(tokens, (f"call_{request.turn}",) if request.turn < turns else ())

    return script


@contextmanager
def serving(script: Script) -> Iterator[Provider]:
    """Runs a provider on a thread of its own."""
    provider = Provider(script)
    port: Future[int] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        server = await asyncio.start_server(provider.serve_connection, HOST, 0, backlog=1024)
        port.set_result(server.sockets[0].getsockname()[1])
        await asyncio.wrap_future(stop)
        server.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    provider.url = f"http://{HOST}:{port.result(timeout=60)}"
    try:
        yield provider
    finally:
        stop.set_result(None)
        thread.join()
