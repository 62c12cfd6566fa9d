"""What the scenarios share: the processes, a job, and how figures are printed. Linux only."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

HOST = "127.0.0.1"
BINARY = Path(__file__).resolve().parents[2] / "target/dist/regie"
TIMEOUT = 3600
# US dollars per million tokens.
INPUT_PRICE, OUTPUT_PRICE = 1, 5
READ_PAGE = """
builtin = "read_file"
root = "pages"
input_schema = { type = "object", required = ["path"], properties = { path = { type = "string", enum = ["a.md"] } } }
"""


def options(about: str | None, tasks: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--bin", type=Path, default=BINARY)
    parser.add_argument("--tasks", type=int, default=tasks, help="default: %(default)s")
    return parser


def figure(name: str, value: str, target: str = "", met: bool = True) -> None:
    """A missed target is shown but fails nothing, since speed depends on the machine."""
    verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"{name:<52}{value:>22}   {verdict}".rstrip(), flush=True)


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(f"BROKEN: {otherwise}")


def until(condition: Callable[[], bool], what: str, pause: float = 0.01) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        require(time.monotonic() < deadline, f"timed out waiting for {what}")
        time.sleep(pause)


def get(port: int, path: str) -> bytes:
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        require(response.status == 200, f"GET {path} was answered {response.status}")
        return response.read()


class Process:
    """A run of the binary. Its times and memory are known once it has ended."""

    def __init__(self, command: list[str], log: Path, env: dict[str, str]) -> None:
        self.log = log
        self.status: int | None = None
        self.seconds = self.cpu_seconds = self.peak_mib = 0.0
        self.started = time.monotonic()
        with log.open("w") as errors:
            # Not the caller's environment, whose proxy or collector would take traffic off loopback.
            self.child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, env=env, text=True
            )

    def ended(self) -> bool:
        if self.status is None:
            pid, status, usage = os.wait4(self.child.pid, os.WNOHANG)
            if pid:
                self.status = self.child.returncode = os.waitstatus_to_exitcode(status)
                self.seconds = time.monotonic() - self.started
                self.cpu_seconds = usage.ru_utime + usage.ru_stime
                # A child starts from its parent's peak, so a script that reads this must stay small.
                self.peak_mib = usage.ru_maxrss / 1024
        return self.status is not None

    def wait(self, *expected: int) -> "Process":
        until(self.ended, "regie to exit")
        require(self.status in expected, f"exit status {self.status}, not {expected}:\n{self.log.read_text()[-2000:]}")
        return self

    def kill(self) -> None:
        if not self.ended():
            os.kill(self.child.pid, signal.SIGKILL)
            until(self.ended, "regie to die")

    def port(self) -> int:
        """Reads the URL that a server prints first."""
        assert self.child.stdout
        return urlsplit(self.child.stdout.readline().strip()).port or sys.exit(self.log.read_text())


@dataclass
class Stats:
    """The model server's own count."""

    requests: int
    served: int
    rate_limited: int
    failed: int
    input_tokens: int
    output_tokens: int
    peak_in_flight: int

    @property
    def bill(self) -> float:
        return (self.input_tokens * INPUT_PRICE + self.output_tokens * OUTPUT_PRICE) / 1e6


class Workspace(ExitStack):
    """A scratch folder with numbered tasks. Leaving it removes it and all that it started."""

    def __init__(self, binary: Path, tasks: int) -> None:
        super().__init__()
        self.binary, self.tasks = binary, tasks

    def __enter__(self) -> Self:
        with ExitStack() as on_error:
            on_error.push(self)
            self.set_up()
            on_error.pop_all()
        return self

    def set_up(self) -> None:
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="regie-bench-")))
        self.job, self.rows, self.output = (self.folder / name for name in ("job.toml", "in.jsonl", "out.jsonl"))
        with self.rows.open("w") as rows:
            rows.writelines(f'{{"id": "{n}", "prompt": "Answer ticket {n}."}}\n' for n in range(self.tasks))

    def start(self, *arguments: object, env: dict[str, str] | None = None) -> Process:
        process = Process([str(self.binary), *map(str, arguments)], self.folder / f"{arguments[0]}.log", env or {})
        self.callback(process.kill)
        return process

    def run(self, *arguments: object, env: dict[str, str] | None = None) -> Process:
        return self.start("run", self.job, self.rows, "-o", self.output, *arguments, env=env)

    def serve(self, *arguments: object) -> Process:
        return self.start("serve", self.job, "--listen", f"{HOST}:0", "--store", self.folder / "server.db", *arguments)

    def results(self) -> Iterator[dict[str, Any]]:
        with self.output.open() as lines:
            yield from map(json.loads, lines)

    def require_all_completed(self) -> None:
        count = 0
        for result in self.results():
            require(result["id"] == str(count), f"task {result['id']} is in the place of task {count}")
            require(result["status"] == "completed", f"task {count} failed: {result['error']}")
            count += 1
        require(count == self.tasks, f"{count} results for {self.tasks} tasks")


class Bench(Workspace):
    """A workspace whose model is a `regie sim`."""

    def __init__(self, binary: Path, tasks: int, sim: str) -> None:
        super().__init__(binary, tasks)
        self.sim_options = sim.split()

    def set_up(self) -> None:
        super().set_up()
        (self.folder / "pages").mkdir()
        (self.folder / "pages/a.md").write_text("Returns are free for 30 days.\n")
        self.sim_port = self.start("sim", "--listen", f"{HOST}:0", *self.sim_options).port()

    def write_job(self, concurrency: int, provider: str = "", tool: str = READ_PAGE) -> None:
        self.job.write_text(f"""
[job]
concurrency = {concurrency}

[agents.clerk]
model = "bench/demo"
system = "You answer support tickets."
tools = ["work"]
max_output_tokens = 256

[providers.bench]
base_url = "http://{HOST}:{self.sim_port}/v1"
{provider}

[models."bench/demo"]
price = {{ input = {INPUT_PRICE}, output = {OUTPUT_PRICE} }}

[tools.work]
description = "Does one step of the work on a ticket."
{tool}
""")

    def stats(self) -> Stats:
        return Stats(**json.loads(get(self.sim_port, "/stats")))

    def until_served(self, count: float, run: Process, pause: float = 0.01) -> None:
        """Returns early if the run ends."""
        until(lambda: run.ended() or self.stats().served >= count, f"{count:.0f} requests", pause)


def cost_per_task(binary: Path, sim: str, tool: str = READ_PAGE) -> float:
    """What the model server bills for a task that nothing disturbs."""
    with Bench(binary, 20, sim) as bench:
        bench.write_job(20, tool=tool)
        bench.run().wait(0)
        return bench.stats().bill / bench.tasks


@contextmanager
def receiver(on_post: Callable[[BaseHTTPRequestHandler, bytes], None]) -> Iterator[str]:
    """Serves POST at the URL that it yields, and hands over one request at a time."""
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            length = int(self.headers.get("Content-Length", -1))
            body = self.rfile.read(max(length, 0))
            if len(body) != length:  # The sender was killed while it wrote.
                raise ConnectionAbortedError
            with lock:
                on_post(self, body)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

        def handle_error(self, request: Any, client_address: Any) -> None:
            if not isinstance(sys.exception(), ConnectionError):
                super().handle_error(request, client_address)

    with Server((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
