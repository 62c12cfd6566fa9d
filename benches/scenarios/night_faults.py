"""The cases of night.py that are about faults and load."""

import asyncio
import json
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cases import Figure
from harness import READ_PAGE, Bench, Process, require
from scripted import ENDED, ScriptedBench, call
from strict_mock import Outcome, Refusal, Reply, Request, steady


def bad_row(binary: Path, rows: int) -> Iterator[Figure]:
    """One row is refused with an error that quotes "not a valid model"."""
    return with_bad_row(binary, rows, rows // 3)


def bad_first_row(binary: Path, rows: int) -> Iterator[Figure]:
    """The same for the first row, under a cap that is six times the job's cost."""
    return with_bad_row(binary, rows, 0, "--budget", round(rows * 0.02, 2))


def with_bad_row(binary: Path, rows: int, bad: int, *arguments: object) -> Iterator[Figure]:
    model = steady(0.2)

    async def script(request: Request) -> Outcome:
        if request.row == bad:
            return Refusal(400, "Invalid content: 'The T-800 is not a valid model for this part.'")
        return await model(request)

    with ScriptedBench(binary, rows, script) as bench:
        status = bench.run(*arguments).wait(*ENDED).status
        completed, failed = bench.rows_with("completed"), bench.rows_with("failed")
    yield Figure("exit status", f"{status}", "1", status == 1)
    yield Figure("rows completed", f"{len(completed):,} of {rows:,}", "all but one", len(completed) == rows - 1)
    yield Figure("rows failed", f"{len(failed):,}", "that one", failed == [bad])


def missing_model(binary: Path, tasks: int) -> Iterator[Figure]:
    """One agent of a server has a model that answers 404. The other agent is used, before and after a restart."""
    model = steady(0.05)

    async def script(request: Request) -> Outcome:
        return Refusal(404, "The model does not exist.") if request.model == "gone" else await model(request)

    def completed_by_other_agent(server: Process, port: int) -> int:
        time.sleep(3)  # A server that gives up has left by then.
        count = 0
        with suppress(ConnectionError):
            while count < tasks and not server.ended():
                if call(port, "POST", "/v1/tasks?wait=true", {"input": "Hello."})["status"] != "completed":
                    break
                count += 1
        return count

    with ScriptedBench(binary, 0, script) as bench:
        bench.write_job(tables='[agents.retired]\nmodel = "bench/gone"')
        server = bench.serve()
        port = server.port()
        call(port, "POST", "/v1/tasks", {"agent": "retired", "input": "Hello."})
        count = completed_by_other_agent(server, port)
        yield Figure("the other agent's tasks completed", f"{count} of {tasks}", "all", count == tasks)
        server.kill()
        server = bench.serve()
        count = completed_by_other_agent(server, server.port())
        yield Figure("the same after a restart", f"{count} of {tasks}", "all", count == tasks)


def all_refused(binary: Path, rows: int) -> Iterator[Figure]:
    """Every request gets the same 400."""

    async def script(_: Request) -> Outcome:
        await asyncio.sleep(0.02)
        return Refusal(400, "demo does not support tools")

    with ScriptedBench(binary, rows, script) as bench:
        status = bench.run().wait(*ENDED).status
        failed, requests = len(bench.rows_with("failed")), bench.provider.requests
    yield Figure("exit status", f"{status}", "3", status == 3)
    yield Figure("requests", f"{requests:,}", "fewer than rows", requests < rows)
    yield Figure("rows failed", f"{failed:,} of {rows:,}", "0", failed == 0)


def stray_429(binary: Path, rows: int) -> Iterator[Figure]:
    """2% of requests get a 429 without Retry-After, whatever the rate."""
    model = steady(0.5, turns=2)
    rng = random.Random(1)

    async def script(request: Request) -> Outcome:
        return Refusal(429, "Too many requests.") if rng.random() < 0.02 else await model(request)

    with ScriptedBench(binary, rows, model) as bench:
        clean = bench.run().wait(0).seconds
    with ScriptedBench(binary, rows, script) as bench:
        disturbed = bench.run().wait(*ENDED).seconds
        yield bench.completed()
    lost = 1 - clean / disturbed
    yield Figure("time without the 429s, with them", f"{clean:.1f} s, {disturbed:.1f} s")
    yield Figure("throughput lost", f"{lost:.1%}", "< 20%", lost < 0.2)


def queueing(binary: Path, rows: int) -> Iterator[Figure]:
    """A server that serves one request at a time, at 30 s a reply, and queues the rest.

    Time is scaled by 1/300: the reply, and the provider's `timeout` and `idle_timeout`. Regie's own pauses are not.
    """
    reply_seconds = 0.1
    queue = asyncio.Lock()

    async def script(request: Request) -> Outcome:
        async with queue:
            # One that is given up in the queue takes no time. One that has begun takes all of it.
            if request.is_abandoned():
                return Refusal(499, "The client has left.")
            await asyncio.sleep(reply_seconds)
            return Reply()

    with ScriptedBench(binary, rows, script) as bench:
        bench.write_job(provider='timeout = "2s"\nidle_timeout = "400ms"')
        seconds = bench.run().wait(*ENDED).seconds
        yield bench.completed()
        needed = len(bench.rows_with("completed")) * reply_seconds
    lost = 1 - needed / seconds
    yield Figure("time that those rows need, time taken", f"{needed:.1f} s, {seconds:.1f} s")
    yield Figure("the server's time lost", f"{lost:.1%}", "< 15%", lost < 0.15)


def parked(binary: Path, rows: int) -> Iterator[Figure]:
    """Rows of 8 kB that all wait for an approval.

    The model is `regie sim`, which is faster than a scripted one. The full size takes minutes, and about 5 GB of disk.
    """
    text = "The parcel came late. " * (8000 // 22)
    with Bench(binary, 0, "--latency 1ms --turns 2 --calls 1") as bench:
        with bench.rows.open("w") as file:
            file.writelines(json.dumps({"id": str(n), "prompt": f"Ticket {n}. {text}"}) + "\n" for n in range(rows))
        bench.write_job(concurrency=256, tool=f"{READ_PAGE}approval = true")
        run = bench.run().wait(3)
        served = bench.stats().served
        require(served == rows and not any(bench.results()), f"{served} replies did not park {rows} rows")
    yield Figure("rows parked", f"{rows:,} in {run.seconds:.0f} s")
    yield Figure("peak RSS", f"{run.peak_mib:.0f} MiB", "< 200 MiB", run.peak_mib < 200)
