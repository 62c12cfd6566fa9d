"""`python = "file.py:function"` in a job file, through the binary."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import cities, is_running, job, until

from regie._toml import dumps


def command(source, rows=1, concurrency=1, **settings):
    Path("job").mkdir()
    Path("job/shop.py").write_text(textwrap.dedent(source))
    tables = job(job={"python": sys.executable, "concurrency": concurrency})
    tables["agents"]["clerk"]["tools"] = ["lookup"]
    tables["tools"] = {"lookup": {"python": "shop.py:lookup", **settings}}
    Path("job/job.toml").write_text(dumps(tables))
    Path("rows.json").write_text(json.dumps(cities(rows)))
    return [os.environ["REGIE_BIN"], "run", "job/job.toml", "rows.json", "-o", "out.jsonl"]


def regie(*arguments):
    done = subprocess.run([os.environ["REGIE_BIN"], *arguments], capture_output=True, text=True, timeout=60, check=True)
    return done.stdout


def tool_errors(run):
    subprocess.run(run, timeout=60, check=True)
    return [json.loads(line)["tool_errors"] for line in Path("out.jsonl").read_text().splitlines()]


def test_a_function_is_imported_once_for_each_worker_and_gets_no_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-for-tools")
    source = """
        import os
        open("imports", "a").write(".")
        def lookup(sku: str, idempotency_key):
            print("looking up", sku)
            assert idempotency_key and "ANTHROPIC_API_KEY" not in os.environ
    """
    assert tool_errors(command(source, rows=100, concurrency=2)) == [0] * 100
    assert len(Path("job/imports").read_text()) <= 3


@pytest.mark.parametrize(
    ("kind", "fault", "words"),
    [
        ("def", "raise ValueError('sold out')", ["sold out", 'shop.py", line']),
        ("def", "os._exit(1)", ["unknown"]),
        ("def", "time.sleep(60)", ["timed out"]),
        ("async def", "os._exit(1)", ["unknown"]),
        ("async def", "await asyncio.sleep(60)", ["timed out"]),
    ],
)
def test_a_bad_call_costs_no_other(kind, fault, words):
    source = f"""
        import asyncio, os, time
        {kind} lookup(regie_task_id):
            if regie_task_id == "1":
                {fault}
    """
    assert tool_errors(command(source, rows=3, timeout="2s")) == [0, 1, 0]
    shown = regie("show", "out.jsonl.db", "1")
    for word in words:
        assert word in shown


def test_an_async_worker_whose_loop_is_blocked_is_replaced():
    source = """
        import time
        async def lookup(regie_task_id):
            if regie_task_id == "0":
                time.sleep(60)
    """
    errors = tool_errors(command(source, rows=5, timeout="2s"))
    assert (errors[0], errors[-1]) == (1, 0)


def test_async_calls_share_a_worker():
    source = """
        import asyncio
        arrived = []
        async def lookup():
            arrived.append(1)
            while len(arrived) < 30:
                await asyncio.sleep(0.01)
    """
    assert tool_errors(command(source, rows=30, concurrency=30, timeout="10s")) == [0] * 30


def test_a_failed_import_is_refused_with_its_traceback():
    done = subprocess.run(command("\n\nimport no_such_package"), capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert 'shop.py", line 3' in done.stderr
    assert "no_such_package" in done.stderr


def test_no_worker_outlives_a_killed_regie():
    source = """
        import os, time
        def lookup():
            open("pid", "w").write(str(os.getpid()))
            time.sleep(60)
    """
    pid = Path("job/pid")
    with subprocess.Popen(command(source)) as run:
        try:
            until(lambda: run.poll() is not None or (pid.exists() and pid.read_text()))
        finally:
            run.kill()
    until(lambda: not is_running(pid.read_text()), seconds=5)
