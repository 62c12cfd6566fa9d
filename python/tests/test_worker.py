"""The worker, over pipes, started as the binary starts it."""

import base64
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import PNG, ROOT, is_running, until

START = (ROOT / "src/tool/python/start.py").read_text()
SOURCES = {path.stem: path.read_text() for path in (ROOT / "python/regie/_worker").glob("[a-z]*.py")}


class Worker:
    def __init__(self, target):
        # `-S` hides whatever is installed.
        with open("stderr", "wb") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr, "bufsize": 0}
            self.process = subprocess.Popen(
                [sys.executable, "-S", "-c", START], env={}, start_new_session=True, **pipes
            )
        self.send({"function": target, "sources": SOURCES})
        self.first = self.read()

    def send(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    def start(self, call_id, **arguments):
        self.send({"id": call_id, "arguments": arguments, "task": "row-1", "idempotency_key": f"key-{call_id}"})

    def read(self):
        assert select.select([self.process.stdout], [], [], 20)[0], "the worker is silent"
        line = self.process.stdout.readline()
        return json.loads(line) if line else None

    def call(self, **arguments):
        self.start(1, **arguments)
        return self.read()


@pytest.fixture
def worker():
    started = []

    def start(source, target="shop.py:tool", file="shop.py"):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text(textwrap.dedent(source), encoding="utf-8")
        started.append(Worker(target))
        return started[-1]

    yield start
    for each in started:
        with contextlib.suppress(ProcessLookupError), each.process:
            os.killpg(each.process.pid, signal.SIGKILL)


def test_it_imports_once_declares_and_answers(worker):
    shop = worker('''
        calls = []
        def tool(sku: str, idempotency_key, traceparent):
            """Weighs it."""
            calls.append(sku)
            return [calls, idempotency_key, traceparent]
    ''')
    schema = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
    assert shop.first == {
        "description": "Weighs it.",
        "schema": {**schema, "additionalProperties": False},
        "async": False,
    }
    shop.call(sku="ä\n\u2028")
    assert shop.call(sku="b") == {"id": 1, "data": [["ä\n\u2028", "b"], "key-1", None]}


def test_nothing_that_is_printed_or_read_reaches_the_protocol(worker):
    shop = worker("""
        import ctypes, os, subprocess, sys
        print("importing")
        def tool():
            print('{"id": 1, "data": "forged"} ä \\ud83d')
            os.write(1, b"descriptor\\n")
            ctypes.CDLL(None).puts(b"from C")
            ctypes.CDLL(None).fflush(None)
            subprocess.run("echo child; cat", shell=True)
            return sys.stdin.read()
    """)
    assert shop.call() == {"id": 1, "data": ""}
    for word in ("importing", "forged", "descriptor", "from C", "child"):
        assert word in Path("stderr").read_text()


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("\n\nimport no_such_package", "shop.py:tool", ['shop.py", line 3', "no_such_package"]),
        ("def tool(:", "shop.py:tool", ['shop.py", line 1', "SyntaxError"]),
        ("import sys; sys.exit('no key')", "shop.py:tool", ["no key"]),
        ("", "shop.py:tool", ["no attribute 'tool'"]),
        ("tool = 1", "shop.py:tool", ["`tool` is not a function"]),
        ("", "other.py:tool", ["other.py", "No such file"]),
        ("", "shop.py", ["`file.py:function`"]),
        ("def tool(file: bytes): ...", "shop.py:tool", ["`file`: JSON cannot give a `bytes`"]),
    ],
)
def test_a_failed_import_is_told_with_its_traceback(worker, source, target, words):
    shop = worker(source, target)
    assert shop.first["error"].partition(":")[0] in shop.first["traceback"]
    for word in words:
        assert word in shop.first["traceback"]
    assert "<regie>" not in shop.first["traceback"]
    assert shop.process.wait(20) == 1


@pytest.mark.parametrize("target", ["tools/shop.py:shop.tool", "tools.shop:shop.tool"])
def test_a_file_or_a_module_is_found_from_the_jobs_folder(worker, target):
    Path("prices.py").write_text("PRICE = 3")
    source = """
        from __future__ import annotations
        import dataclasses, prices
        @dataclasses.dataclass
        class Order:
            count: int
        class Shop:
            def tool(self, order: Order):
                return order.count * prices.PRICE
        shop = Shop()
        if __name__ == "__main__":
            raise SystemExit
    """
    assert worker(source, target, "tools/shop.py").call(order={"count": 2})["data"] == 6


def test_files_named_as_the_standard_librarys_do_not_break_it(worker):
    for name in ("select", "inspect", "queue", "socket", "logging"):
        Path(f"{name}.py").write_text("raise SystemExit")
    assert worker("async def tool(): return 1", "json.py:tool", "json.py").call()["data"] == 1


def test_a_bad_result_fails_its_call_alone(worker):
    shop = worker("def tool(code): return eval(code)")
    assert "larger than 8 MiB" in shop.call(code="'x' * (8 << 20)")["error"]
    assert "`object`" in shop.call(code="object()")["error"]
    assert "ZeroDivisionError" in shop.call(code="1 / 0")["traceback"]
    assert base64.b64decode(shop.call(code=repr(PNG))["image"]) == PNG


def test_a_plain_function_may_return_a_coroutine(worker):
    shop = worker("""
        async def later(): return 7
        def tool(): return later()
    """)
    assert shop.call()["data"] == 7


def test_a_crash_closes_the_pipe_even_if_a_forked_child_lives(worker):
    shop = worker("""
        import os, time
        def tool():
            if os.fork() == 0:
                time.sleep(60)
            os._exit(9)
    """)
    assert shop.call() is None
    assert shop.process.wait(20) == 9


NAPS = """
    import asyncio, sys
    async def tool(seconds: float):
        if seconds < 0:
            sys.exit(1)
        await asyncio.sleep(seconds)
        return seconds
"""


def test_async_calls_run_together(worker):
    shop = worker(NAPS)
    assert shop.first["async"] is True
    began = time.monotonic()
    for call_id in range(200):
        shop.start(call_id, seconds=0.5)
    assert sorted(shop.read()["id"] for _ in range(200)) == list(range(200))
    assert time.monotonic() - began < 10


def test_a_cancelled_or_exiting_call_costs_no_other(worker):
    shop = worker(NAPS)
    shop.start(1, seconds=600)
    shop.start(2, seconds=0.5)
    shop.start(3, seconds=-1)
    assert shop.read()["error"] == "SystemExit: 1"
    shop.send({"cancel": 1})
    shop.send({"cancel": 3})
    replies = {reply["id"]: reply for reply in (shop.read(), shop.read())}
    assert (replies[1]["error"], replies[2]["data"]) == ("CancelledError", 0.5)


def test_a_call_that_is_cancelled_before_it_starts_gets_its_reply(worker):
    shop = worker(NAPS)
    for call_id in range(100):
        shop.start(call_id, seconds=600)
        shop.send({"cancel": call_id})
    assert sorted(shop.read()["id"] for _ in range(100)) == list(range(100))


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_idle_worker_leaves_in_good_order(worker, kind):
    shop = worker(f"""
        log = open("log", "w")
        {kind} tool():
            log.write("buffered")
    """)
    shop.call()
    shop.process.stdin.close()
    assert shop.process.wait(20) == 0
    assert Path("log").read_text() == "buffered"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_worker_that_is_busy_in_c_ends_with_regie_and_so_do_its_children(worker, kind):
    shop = worker(f"""
        import ctypes, pathlib, signal, subprocess
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        {kind} tool():
            pathlib.Path("child").write_text(str(subprocess.Popen(["sleep", "60"]).pid))
            ctypes.PyDLL(None).sleep(60)  # Keeps the interpreter's lock.
    """)
    shop.start(1)
    until(lambda: Path("child").exists() and Path("child").read_text())
    shop.process.stdin.close()
    assert shop.process.wait(5) == -signal.SIGKILL
    until(lambda: not is_running(Path("child").read_text()), seconds=5)
