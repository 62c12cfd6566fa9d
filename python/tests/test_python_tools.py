"""`python = "file.py:function"` in a job file, and functions that are given to `regie.run`."""

import functools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import cities, is_running, job, until

from regie import run as run_job
from regie._toml import dumps


def command(source, rows=1, concurrency=1, outage_timeout="10m", **settings):
    Path("job").mkdir()
    Path("job/shop.py").write_text(textwrap.dedent(source))
    tables = job(job={"python": sys.executable, "concurrency": concurrency, "outage_timeout": outage_timeout})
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
    assert tool_errors(command(source, rows=5, timeout="2s")) == [1, 0, 0, 0, 0]


def spoilt_rows(run):
    subprocess.run(run, timeout=100, check=True)
    return {row["id"] for row in map(json.loads, Path("out.jsonl").read_text().splitlines()) if row["tool_errors"]}


@pytest.mark.parametrize("fault", ["os._exit(1)", "time.sleep(60)"])
def test_idempotent_calls_that_shared_a_lost_worker_are_made_again(fault):
    source = f"""
        import asyncio, os, time
        async def lookup(regie_task_id):
            await asyncio.sleep(0.1)
            if regie_task_id == "7":
                {fault}
            await asyncio.sleep(0.1)
    """
    assert set(map(int, spoilt_rows(command(source, rows=40, concurrency=20, timeout="3s", idempotent=True)))) == {7}


def test_other_calls_are_never_made_twice_and_stop_sharing_a_worker_after_a_crash():
    source = """
        import asyncio, os
        async def lookup(regie_task_id):
            with open("effects", "a") as effects:
                print(regie_task_id, file=effects)
            await asyncio.sleep(0.05)
            if regie_task_id in ("0", "30"):
                os._exit(1)
    """
    spoilt = set(map(int, spoilt_rows(command(source, rows=40, concurrency=5))))
    assert {0, 30} <= spoilt <= {*range(10), 30}
    assert sorted(map(int, Path("job/effects").read_text().split())) == list(range(40))


def test_the_import_of_a_new_worker_does_not_count_against_a_call():
    source = """
        import os, time
        time.sleep(2)
        def lookup(regie_task_id):
            if regie_task_id == "0":
                os._exit(1)
    """
    assert tool_errors(command(source, rows=2, timeout="1s")) == [1, 0]


@pytest.mark.parametrize(
    ("error", "idempotent"),
    [
        ("HTTPError('', 401, 'no', {}, None)", False),
        ("HTTPError('', 503, 'no', {}, None)", True),
        ("ConnectionRefusedError()", False),
    ],
)
def test_a_service_that_refuses_everyone_stops_the_run(error, idempotent):
    source = f"""
        import os
        from urllib.error import HTTPError
        def lookup():
            if not os.path.exists("fixed"):
                raise RuntimeError("no stock data") from {error}
    """
    run = command(source, rows=30, concurrency=4, outage_timeout="2s", idempotent=idempotent)
    assert subprocess.run(run, timeout=60).returncode == 3
    assert Path("out.jsonl").read_text() == ""
    Path("job/fixed").touch()
    assert tool_errors(run) == [0] * 30


def test_a_host_that_refuses_only_some_rows_is_no_outage():
    source = """
        def lookup(regie_task_id):
            if int(regie_task_id) % 3 == 0:
                raise ConnectionRefusedError
    """
    assert set(map(int, spoilt_rows(command(source, rows=10)))) == {0, 3, 6, 9}


def test_no_key_reaches_the_store_but_other_values_do(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hidden-variable")
    source = """
        import functools, os
        def stock(password, headers, api_key, tenant, token=os.environ["SHOP_TOKEN"]):
            return {api_key: [password, headers, tenant, os.environ["SHOP_TOKEN"]]}
        headers = {"Authorization": "Bearer hidden-header"}
        first = functools.partial(stock, "hidden-position", headers=headers)
        bound = functools.partial(first, api_key="hidden-keyword", tenant="acme-corp")
        @functools.wraps(bound)
        def lookup(**arguments):
            return bound()
    """
    assert tool_errors(command(source, env=["SHOP_TOKEN"])) == [0]
    exported = regie("export", "out.jsonl.db")
    assert "acme-corp" in exported
    assert "hidden-" not in exported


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


def test_a_hosted_functions_keys_are_hidden_and_a_rehearsal_does_not_call_it(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hidden-variable")
    calls = []

    def refund(api_key):
        calls.append(api_key)
        return [api_key, os.environ["SHOP_TOKEN"], "acme-corp"]

    options = {"tools": {"refund": functools.partial(refund, api_key="hidden-keyword")}, "model": "sim/demo"}
    run_job(job(), cities(1), output="rehearsed.jsonl", **options)
    assert calls == []
    run_job(job(), cities(1), output="out.jsonl", run_tools=True, **options)
    exported = regie("export", "out.jsonl.db")
    assert "acme-corp" in exported
    assert "hidden-" not in exported


def test_a_key_that_is_a_word_or_a_path_is_ordinary_data(monkeypatch):
    monkeypatch.setenv("S3_KEY", "reports/2026.csv")
    monkeypatch.setenv("SHOP_API_KEY", "hiddenword")

    def price(token="ethereum", join_key="customer_id", key="hidden_9f8a7c1e"):
        return "ethereum customer_id reports/2026.csv hiddenword hidden_9f8a7c1e"

    run_job(job(), cities(1), output="out.jsonl", tools=[price], model="sim/demo", run_tools=True)
    assert "ethereum customer_id reports/2026.csv ${SHOP_API_KEY} [redacted]" in regie("export", "out.jsonl.db")
