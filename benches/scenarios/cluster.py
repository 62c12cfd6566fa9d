"""Four workers against one, each limited by its own tool concurrency, and what a task costs NATS."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import HOST, Bench, figure, get, options, require, until

SIM = "--latency 20ms --turns 3 --calls 1"
CALLS_AT_ONCE = 8
# Slow enough that one small machine can play all four workers.
CALL_SECONDS = 0.5


class SlowTool(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(CALL_SECONDS)
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")


class ToolServer(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def nats(folder: Path) -> Iterator[tuple[str, int]]:
    """Yields the URL of a new server, and the port of its monitor."""
    program = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin") or sys.exit("install nats-server")
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        port, monitor = first.getsockname()[1], second.getsockname()[1]
    log = folder / "nats.log"
    log.touch()
    command = [program, "-js", "-a", HOST, "-p", port, "-m", monitor, "-sd", folder, "-l", log]
    with subprocess.Popen([str(word) for word in command]) as server:
        try:
            until(lambda: "Server is ready" in log.read_text() or server.poll() is not None, "NATS")
            require(server.poll() is None, log.read_text())
            yield f"nats://{HOST}:{port}", monitor
        finally:
            server.kill()


@dataclass
class Outcome:
    """Messages and bytes are per task, and count both directions."""

    tasks_per_second: float
    messages: float
    bytes: float


def measure(binary: Path, tasks: int, workers: int, tool_url: str) -> Outcome:
    with Bench(binary, tasks, SIM) as bench, nats(bench.folder) as (url, monitor):
        tool = f'http = {{ method = "POST", url = "{tool_url}" }}\nconcurrency = {CALLS_AT_ONCE}'
        # Enough tasks to keep the tool busy, and too few for one worker to hoard the queue.
        bench.write_job(2 * CALLS_AT_ONCE, tool=tool)
        started = [bench.start("worker", bench.job, "--cluster", url) for _ in range(workers)]
        run = bench.run("--cluster", url).wait(0)
        for worker in started:
            worker.wait(0)
        bench.require_all_completed()
        counts = json.loads(get(monitor, "/varz"))
        messages, size = ((counts[f"in_{unit}"] + counts[f"out_{unit}"]) / tasks for unit in ("msgs", "bytes"))
        return Outcome(tasks / run.seconds, messages, size)


def main() -> None:
    args = options(__doc__, tasks=1500).parse_args()
    with ToolServer((HOST, 0), SlowTool) as tool:
        threading.Thread(target=tool.serve_forever, daemon=True).start()
        one, four = (measure(args.bin, args.tasks, count, f"http://{HOST}:{tool.server_port}") for count in (1, 4))
        tool.shutdown()
    for name, outcome in [("One worker", one), ("Four workers", four)]:
        figure(f"{name}: tasks a second", f"{outcome.tasks_per_second:.1f}")
        figure(f"{name}: NATS messages per task", f"{outcome.messages:.1f}")
        figure(f"{name}: NATS bytes per task", f"{outcome.bytes:,.0f}")
    gain = four.tasks_per_second / one.tasks_per_second
    figure("Four workers against one", f"{gain:.2f}x", ">= 3.5x", gain >= 3.5)


if __name__ == "__main__":
    main()
