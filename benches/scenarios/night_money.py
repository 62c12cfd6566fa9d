"""The cases of night.py that are about caps."""

import asyncio
import itertools
import math
import os
import random
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from cases import Figure
from harness import require, until
from scripted import ENDED, PRICE, ScriptedBench, call
from strict_mock import LimitInStream, Outcome, Refusal, Reply, Request, Script, steady

# With these 8 kB and a reply of 200 tokens, a turn costs about $0.009.
HANDBOOK = f'system = "{"Returns are free for thirty days. " * 225}"'
# $100 for 3,000 rows of two turns, which cost $54.
AMPLE_CAP_PER_ROW = 100 / 3000
# About a third of what a row of three turns costs.
SHORT_CAP_PER_ROW = 0.01


def with_502s(script: Script, after_requests: int, seconds: float) -> Script:
    count = itertools.count()
    mended_at = -math.inf

    async def gateway(request: Request) -> Outcome:
        nonlocal mended_at
        if next(count) == after_requests:
            mended_at = time.monotonic() + seconds
        if time.monotonic() < mended_at:
            return Refusal(502, "Bad Gateway")
        return await script(request)

    return gateway


def run_interrupted(bench: ScriptedBench, how: signal.Signals, after_replies: int, *arguments: object) -> None:
    """Sends the signal, and then runs the same command again."""
    run = bench.run(*arguments)
    bench.until_served(after_replies, run)
    os.kill(run.child.pid, how)
    run.wait(-how, 128 + how)
    bench.run(*arguments).wait(*ENDED)


def doubt(bench: ScriptedBench, cap: float, most: float) -> Iterator[Figure]:
    bench.require_within(cap)
    share = bench.query("report")["estimated_usd"] / cap
    yield Figure("cap, bill", f"${cap:.2f}, ${bench.provider.bill:.2f}")
    yield Figure("share of the cap in doubt", f"{share:.1%}", f"<= {most:.0%}", share <= most)
    yield bench.completed()


def share_completed(bench: ScriptedBench, cap: float, rows: list[int]) -> Iterator[Figure]:
    bench.require_within(cap)
    require(len(rows) < bench.tasks, "the job never met its cap")
    share = sum(bench.provider.bill_by_row[row] for row in rows) / cap
    yield Figure("cap, bill", f"${cap:.2f}, ${bench.provider.bill:.2f}")
    yield Figure("tasks completed", f"{len(rows):,}")
    yield Figure("share of the cap spent on completed tasks", f"{share:.1%}", ">= 90%", share >= 0.9)


def bad_gateway(binary: Path, rows: int) -> Iterator[Figure]:
    """Three seconds of 502s, on a job that needs about half of its cap."""
    cap = round(rows * AMPLE_CAP_PER_ROW, 2)
    with ScriptedBench(binary, rows, with_502s(steady(1, turns=2), rows // 2, seconds=3)) as bench:
        bench.write_job(agent=HANDBOOK)
        bench.run("--budget", cap).wait(*ENDED)
        yield from doubt(bench, cap, most=0.1)


def kill(binary: Path, rows: int) -> Iterator[Figure]:
    """One kill -9, on a job that needs about half of its cap."""
    return interrupted(binary, rows, signal.SIGKILL)


def hangup(binary: Path, rows: int) -> Iterator[Figure]:
    """A closed terminal, on a job that needs about half of its cap."""
    # Under nohup the run would inherit an ignored SIGHUP.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    return interrupted(binary, rows, signal.SIGHUP)


def interrupted(binary: Path, rows: int, how: signal.Signals) -> Iterator[Figure]:
    cap = round(rows * AMPLE_CAP_PER_ROW, 2)
    with ScriptedBench(binary, rows, steady(1, turns=2)) as bench:
        bench.write_job(agent=HANDBOOK)
        run_interrupted(bench, how, rows // 2, "--budget", cap)
        yield from doubt(bench, cap, most=0.25)


def task_budget(binary: Path, rows: int) -> Iterator[Figure]:
    """One kill, or one second of 502s, with budget_usd = 0.10 on tasks of $0.005."""
    model = steady(0.5, turns=2, tokens=150)
    with ScriptedBench(binary, rows, model) as bench:
        bench.write_job(agent="budget_usd = 0.10")
        run_interrupted(bench, signal.SIGKILL, rows // 2)
        yield bench.completed("rows completed, with the kill")
    with ScriptedBench(binary, rows, with_502s(model, rows // 2, seconds=1)) as bench:
        bench.write_job(agent="budget_usd = 0.10")
        bench.run().wait(*ENDED)
        yield bench.completed("rows completed, with the 502s")


def limit_in_stream(binary: Path, rows: int) -> Iterator[Figure]:
    """Every tenth request meets a rate limit inside a 200 stream, on a job that needs a fifth of its cap."""
    count = itertools.count(1)
    model = steady(0.05, tokens=50)

    async def script(request: Request) -> Outcome:
        return LimitInStream() if next(count) % 10 == 0 else await model(request)

    cap = round(rows * 0.005, 3)
    with ScriptedBench(binary, rows, script) as bench:
        bench.write_job(provider='api = "openai-responses"')
        bench.run("--budget", cap).wait(*ENDED)
        yield from doubt(bench, cap, most=0)


def generous_cap(binary: Path, rows: int) -> Iterator[Figure]:
    """A cap of $5 on a job of $0.02."""
    model = steady(2, turns=3, tokens=5)
    with ScriptedBench(binary, rows, model) as bench:
        free = bench.run().wait(0).seconds
    cap = round(rows * 5 / 16, 2)
    with ScriptedBench(binary, rows, model) as bench:
        capped = bench.run("--budget", cap).wait(0).seconds
        yield Figure("cap, bill", f"${cap:.2f}, ${bench.provider.bill:.2f}")
    yield Figure("time without the cap, with it", f"{free:.1f} s, {capped:.1f} s")
    yield Figure("their ratio", f"{capped / free:.2f}x", "< 1.5x", capped / free < 1.5)


def server_cap(binary: Path, tasks: int) -> Iterator[Figure]:
    """A server whose cap covers a third of the tasks that it is given at once."""
    cap = round(tasks * SHORT_CAP_PER_ROW, 2)
    has_all_tasks = False
    model = steady(0.1, turns=3)

    async def script(request: Request) -> Outcome:
        # So that the tasks compete for the money however slowly they are submitted.
        while not has_all_tasks:
            await asyncio.sleep(0.05)
        return await model(request)

    with ScriptedBench(binary, tasks, script) as bench:
        bench.write_job(agent=HANDBOOK)
        port = bench.serve("--budget", cap).port()
        for row in range(tasks):
            call(port, "POST", "/v1/tasks", {"id": str(row), "input": f"Answer ticket {row}."})
        has_all_tasks = True
        # Tasks that the cap cannot cover may fail or wait, so the end is when nothing more is sent.
        requests = -1
        while requests < bench.provider.requests:
            requests = bench.provider.requests
            time.sleep(3)
        completed = [row for row in range(tasks) if call(port, "GET", f"/v1/tasks/{row}")["status"] == "completed"]
        yield from share_completed(bench, cap, completed)


def approvals_cap(binary: Path, rows: int) -> Iterator[Figure]:
    """A cap that covers half of the rows, each of which needs an approval. They are given between runs."""
    cap = round(rows * SHORT_CAP_PER_ROW, 2)
    with ScriptedBench(binary, rows, steady(0.1, turns=2)) as bench:
        bench.write_job(agent=HANDBOOK, tool="approval = true")
        bench.run("--budget", cap).wait(*ENDED)
        while waiting := bench.query("approvals"):
            bench.start("approve", bench.store, *(approval["id"] for approval in waiting)).wait(0)
            bench.run("--budget", cap).wait(*ENDED)
        yield from share_completed(bench, cap, bench.rows_with("completed"))


def heavy_tail(binary: Path, rows: int) -> Iterator[Figure]:
    """A short cap, on rows of which half take one turn and a few take up to 60, which max_turns allows."""

    async def script(request: Request) -> Outcome:
        turns = min(int(random.Random(request.row).paretovariate(1)), 60)
        await asyncio.sleep(0.05)
        return Reply(call_ids=(f"call_{request.turn}",) if request.turn < turns else ())

    cap = round(rows * SHORT_CAP_PER_ROW, 2)
    with ScriptedBench(binary, rows, script) as bench:
        bench.write_job(agent=f"{HANDBOOK}\nmax_turns = 60")
        bench.run("--budget", cap).wait(*ENDED)
        yield from share_completed(bench, cap, bench.rows_with("completed"))


def slow_model(binary: Path, queued: int) -> Iterator[Figure]:
    """On a server with a cap, requests queue for a model that takes one at a time. Another model gets a task."""
    slow_seconds = 5
    slow, fast = steady(slow_seconds), steady(0.05)

    async def script(request: Request) -> Outcome:
        return await (slow if request.model == "slow" else fast)(request)

    tables = f'[agents.thinker]\nmodel = "bench/slow"\n[models."bench/slow"]\n{PRICE}\nmax_in_flight = 1'
    # The worst cases of the queued requests would fill it, and their real cost is a fortieth of it.
    cap = round(queued * 0.13, 2)
    with ScriptedBench(binary, 0, script) as bench:
        bench.write_job(tables=tables)
        port = bench.serve("--budget", cap).port()
        for _ in range(queued):
            call(port, "POST", "/v1/tasks", {"agent": "thinker", "input": "Think."})
        until(lambda: bench.provider.requests > 0, "the slow model's first request")
        started = time.monotonic()
        status = call(port, "POST", "/v1/tasks?wait=true", {"input": "Hello."})["status"]
        waited = time.monotonic() - started
    yield Figure("the other model's task", status, "completed", status == "completed")
    yield Figure("its time", f"{waited:.2f} s", "< half a slow reply", waited < slow_seconds / 2)
