"""The server of `together.py`: two providers with OpenAI's Files and Batch, and the tools' backend, with outages."""

import json
import random
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from harness import HOST
from together_model import Json, Model

MEMBERS = ("east", "west")
TOOL = "tool"
BATCH_SECONDS = 0.2
# The share of a batch's requests that fail, and the share that expire.
BATCH_FAULTS = 0.02


@dataclass(frozen=True)
class Outage:
    # Members, or TOOL.
    of: tuple[str, ...]
    # Whether it does the work and then drops the connection, as opposed to answering 503.
    is_silent: bool
    until: float


@dataclass(frozen=True)
class Call:
    tool: str
    # The number of the reply that asked for it.
    reply: int
    key: str


class Service(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, seed: int) -> None:
        super().__init__((HOST, 0), Handler)
        self.address = f"{HOST}:{self.server_port}"
        self.model = Model(seed)
        self.rng = random.Random(seed)
        self.lock = threading.Lock()
        self.outages: list[Outage] = []
        self.calls: list[Call] = []
        # The requests that met an outage, by member or TOOL.
        self.disturbed: Counter[str] = Counter()
        # Both by member and id, since each member is an account of its own.
        self.files: dict[tuple[str, str], bytes] = {}
        self.batches: dict[tuple[str, str], Json] = {}
        self.files_made = 0

    def answer(self, method: str, path: str, body: bytes) -> tuple[int, Json | bytes] | None:
        party, *route = path.partition("?")[0].strip("/").split("/")
        outage = next((each for each in self.outages if party in each.of and time.monotonic() < each.until), None)
        if outage:
            self.disturbed[party] += 1
            if not outage.is_silent:
                return 503, {"error": {"message": "Service Unavailable"}}
        if party == TOOL:
            self.calls.append(Call(**json.loads(body)))
            return None if outage else (200, {})
        answer = self.provide(party, [method, *route], body)
        return None if outage else answer

    def provide(self, member: str, route: list[str], body: bytes) -> tuple[int, Json | bytes]:
        match route:
            case ["POST", "chat", "completions"]:
                return self.model.complete(json.loads(body), member, in_batch=False)
            case ["POST", "files"]:
                lines = [line for line in body.splitlines() if line.startswith(b"{")]
                return 200, {"id": self.add_file(member, b"\n".join(lines))}
            case ["GET", "files", id, "content"] if (member, id) in self.files:
                return 200, self.files[member, id]
            case ["DELETE", "files", id] if (member, id) in self.files:
                del self.files[member, id]
                return 200, {}
            case ["POST", "batches"]:
                return 200, self.create_batch(member, json.loads(body))
            case ["GET", "batches"]:
                return 200, {"data": [shown(b) for (owner, _), b in reversed(self.batches.items()) if owner == member]}
            case ["GET", "batches", id] if (member, id) in self.batches:
                return 200, shown(self.batches[member, id])
        return 404, {"error": {"message": "Not found."}}

    def add_file(self, member: str, content: bytes) -> str:
        self.files_made += 1
        id = f"file-{self.files_made}"
        self.files[member, id] = content
        return id

    def create_batch(self, member: str, fields: Json) -> Json:
        """It is billed at once, since the money is as good as spent."""
        requests = self.files[member, fields["input_file_id"]].splitlines()
        results = "".join(json.dumps(self.batch_result(member, json.loads(line))) + "\n" for line in requests)
        id = f"batch-{len(self.batches)}"
        self.batches[member, id] = {
            "id": id,
            "status": "completed",
            "metadata": fields["metadata"],
            "created_at": int(time.time()),
            "output_file_id": self.add_file(member, results.encode()),
            "ends": time.monotonic() + BATCH_SECONDS,
        }
        return shown(self.batches[member, id])

    def batch_result(self, member: str, line: Json) -> Json:
        luck = self.rng.random()
        if luck < BATCH_FAULTS:
            return {"custom_id": line["custom_id"], "error": {"code": "batch_expired"}}
        status, body = 500, {"error": {"message": "Internal error."}}
        if luck >= 2 * BATCH_FAULTS:
            status, body = self.model.complete(line["body"], member, in_batch=True)
        return {"custom_id": line["custom_id"], "response": {"status_code": status, "body": body}}

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def shown(batch: Json) -> Json:
    return batch if time.monotonic() > batch["ends"] else {**batch, "status": "in_progress", "output_file_id": None}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Service

    def serve(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) != length:  # The sender was killed while it wrote.
            raise ConnectionAbortedError
        with self.server.lock:
            answer = self.server.answer(self.command, self.path, body)
            delay = self.server.rng.uniform(0.01, 0.05)
        # After the work, so that a kill often falls between an effect or a bill and the news of it.
        time.sleep(delay)
        if answer is None:
            raise ConnectionAbortedError
        status, content = answer
        text = content if isinstance(content, bytes) else json.dumps(content).encode()
        head = f"HTTP/1.1 {status} \r\nContent-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n"
        self.wfile.write(head.encode() + text)

    do_GET = do_POST = do_DELETE = serve
