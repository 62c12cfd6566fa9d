"""The processes and servers of one test: NATS, the simulated model, a tool, and Regie itself."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter, namedtuple
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

BINARY = Path(os.environ.get("REGIE_BIN", Path(__file__).parents[2] / "target/debug/regie")).resolve()
NATS_SERVER = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin")
# Only a failing test waits this long.
PATIENCE_S = 60
ACK_WAIT_S = 8
MODEL_KEY, TOOL_KEY = "sk-model-5ec2e7", "tool-5ec2e7"

JOB = """
[job]
name = "orders"
concurrency = 4
{job}

[providers.far]
base_url = "${{MODEL_URL}}"
api_key_env = "MODEL_KEY"
{provider}

[models."far/demo"]
price = {{ input = 1, output = 5 }}

[agents.clerk]
model = "far/demo"
system = "{system}"
tools = ["charge"]
max_output_tokens = 200

[tools.charge]
description = "Charges an order."
input_schema.type = "object"
input_schema.properties.order = {{ type = "string", format = "uuid", description = "Its id." }}
input_schema.required = ["order"]
http = {{ method = "POST", url = "${{TOOL_URL}}/${{CALLER}}", headers = {{ X-Key = "${{TOOL_KEY}}" }} }}
timeout = "5m"
{tool}
"""


def until(condition, what, patience=PATIENCE_S):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE_S) as response:
        return json.load(response)


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def excess(readings, rate):
    """The most by which a count outran `rate` over any span. A reading is (not before, not after, count)."""
    most, lowest = 0, float("inf")
    for before, after, count in readings:
        lowest = min(lowest, count - rate * before)
        most = max(most, count - rate * after - lowest)
    return most


class Process(subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("w") as file:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)

    def said(self):
        return self.log.read_text()

    def ends(self, status=0, patience=PATIENCE_S):
        assert self.wait(patience) == status, self.said()
        return self.said()


class Nats:
    """One server, or a cluster of them."""

    def __init__(self, rig, size, options):
        ports = free_ports(3 * size)
        self.ports, self.monitors, routes = ports[::3], ports[1::3], [f"nats://127.0.0.1:{p}" for p in ports[2::3]]
        self.url = ",".join(f"nats://127.0.0.1:{port}" for port in self.ports)
        self.folder = rig.folder / "nats"
        self.rig, self.nodes = rig, {}
        for number, (port, monitor, route) in enumerate(zip(self.ports, self.monitors, routes, strict=True)):
            name = f"nats-{number}"
            args = ["-js", "-n", name, "-a", "127.0.0.1", "-p", port, "-m", monitor, "-sd", self.folder / name]
            if size > 1:
                args += ["--cluster_name", "test", "--cluster", route, "--routes", ",".join(routes)]
            self.nodes[name] = rig.start(name, NATS_SERVER, *args, *options)
        self._wait()

    def restart(self, name):
        self.nodes[name] = self.rig.start(name, *self.nodes[name].args)
        self._wait()

    def _wait(self):
        until(lambda: all("Server is ready" in node.said() for node in self.nodes.values()), "NATS")
        until(lambda: len(self.nodes) == 1 or self._jetstream().get("meta_cluster", {}).get("leader"), "an election")

    def _jetstream(self):
        monitor = next(m for m, node in zip(self.monitors, self.nodes.values(), strict=True) if node.poll() is None)
        return get(f"http://127.0.0.1:{monitor}/jsz?streams=true")

    def streams(self):
        accounts = self._jetstream().get("account_details", [])
        return {stream["name"]: stream for account in accounts for stream in account.get("stream_detail", [])}

    def stream(self, kind):
        return next((stream for name, stream in self.streams().items() if name.endswith(kind)), None)

    def stored(self):
        found = b""
        for path in self.folder.rglob("*"):
            with suppress(IsADirectoryError, FileNotFoundError):
                found += path.read_bytes()
        return found


class Model:
    """`regie sim`, whose own count is the bill. A task is three replies, with a call after each of the first two."""

    def __init__(self, rig):
        args = ["--listen", "127.0.0.1:0", "--latency", "20ms", "--calls", 1, "--output-tokens", 100]
        process = rig.start("sim", BINARY, "sim", *args)
        self.url = until(lambda: process.said().endswith("/v1\n") and process.said().split()[-1], "the model")
        self.readings = []
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        with suppress(OSError):
            while True:
                before, requests = time.monotonic(), self.stats()["requests"]
                self.readings.append((before, time.monotonic(), requests))
                time.sleep(0.1)

    def stats(self):
        return get(self.url.removesuffix("/v1") + "/stats")

    def bill(self):
        stats = self.stats()
        return (stats["input_tokens"] + 5 * stats["output_tokens"]) / 1e6


Call = namedtuple("Call", "time caller order key")


class Tool(ThreadingHTTPServer):
    """Each call is an effect. The model derives the order from the task and the turn, so a repeat shows."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Charge)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []
        self.answer = b"charged"
        # These callers get no answer until they are taken out, which holds a run at a known point.
        self.held = set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def count(self, caller):
        return sum(call.caller == caller for call in self.calls)

    def repeats(self):
        return [order for order, count in Counter(call.order for call in self.calls).items() if count > 1]

    def readings(self):
        return [(at, at, count) for count, at in enumerate(sorted(call.time for call in self.calls))]


class Charge(BaseHTTPRequestHandler):
    def do_POST(self):
        caller = self.path[1:]
        # The caller may be killed at any point.
        with suppress(ConnectionError, json.JSONDecodeError):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            # Taken for a model, it plays one that refuses the key.
            if caller == "chat/completions":
                return self.send_error(401)
            self.server.calls.append(Call(time.monotonic(), caller, body["order"], self.headers["X-Key"]))
            while caller in self.server.held:
                time.sleep(0.02)
            self.send_response(200)
            self.send_header("Content-Length", len(self.server.answer))
            self.end_headers()
            self.wfile.write(self.server.answer)

    def log_message(self, *_):
        pass


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "NATS_"))}
        self.tool = Tool()

    def start(self, name, *command, **env):
        log = self.folder / f"{len(self.processes):02}-{name}.log"
        process = Process([str(word) for word in command], log, cwd=self.folder, env=self.env | {"CALLER": name} | env)
        self.processes.append(process)
        return process

    def start_model(self):
        self.model = Model(self)
        self.env.update(MODEL_URL=self.model.url, MODEL_KEY=MODEL_KEY, TOOL_URL=self.tool.url, TOOL_KEY=TOOL_KEY)

    def start_nats(self, *options, size=1):
        self.nats = Nats(self, size, options)
        self.url = self.nats.url

    def job(self, file="job.toml", job="", provider="", tool="", system="You take orders."):
        (self.folder / file).write_text(JOB.format(job=job, provider=provider, tool=tool, system=system))

    def tasks(self, count):
        # Dots, spaces and wildcards mean something in a NATS subject.
        self.ids = [f"t.{number} *>" for number in range(count)]
        rows = (json.dumps({"id": id, "prompt": f"Take order {id}."}) + "\n" for id in self.ids)
        (self.folder / "tasks.jsonl").write_text("".join(rows))

    def regie(self, *args, status=0):
        return self.start(args[0], BINARY, *args).ends(status)

    def json(self, *args):
        return json.loads(self.regie(*args, "--json"))

    def coordinator(self, *args, out="out.jsonl"):
        return self.start("run", BINARY, "run", "job.toml", "tasks.jsonl", "-o", out, "--cluster", self.url, *args)

    def worker(self, name, *args, job="job.toml", **env):
        return self.start(name, BINARY, "worker", job, "--cluster", self.url, *args, **env)

    def busy_workers(self, names, *args):
        """Starts workers, and returns once each is inside a call, which is held until `tool.held` is cleared."""
        self.tool.held.update(names)
        workers = [self.worker(name, *args) for name in names]
        until(lambda: all(self.tool.count(name) for name in names), f"a call from each of {names}")
        return workers

    def results(self, out="out.jsonl"):
        return [json.loads(line) for line in (self.folder / out).read_text().splitlines()]

    def assert_all_done_once(self):
        assert [(row["id"], row["error"]) for row in self.results()] == [(id, None) for id in self.ids]
        assert not self.tool.repeats()

    def close(self):
        for process in reversed(self.processes):
            status = process.poll()
            process.kill()
            process.wait()
            # Pytest shows this if the test has failed.
            print(f"--- {process.log.name}, status {status}\n{process.said()[-1500:]}")
        self.tool.held.clear()
        self.tool.shutdown()
        self.tool.server_close()
