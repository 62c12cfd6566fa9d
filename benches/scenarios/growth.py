"""Work at a usual size and at ten times that: do CPU and memory grow at most twelvefold?

--size is the usual size. Both figures include the start of the process. The exit status is 1 if a target is missed.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

from cases import Figure, run_cases
from harness import Process, require
from scripted import ScriptedBench, call
from strict_mock import Outcome, Reply, Request, steady

# Where one row is too little work to stand out from the start of the process.
ROWS = 20


def compare(measure: Callable[[int], Process], size: int) -> Iterator[Figure]:
    usual, large = measure(size), measure(size * 10)
    cpu, memory = large.cpu_seconds / usual.cpu_seconds, large.peak_mib / usual.peak_mib
    yield Figure(f"CPU at {size:,}, at {size * 10:,}", f"{usual.cpu_seconds:.2f} s, {large.cpu_seconds:.2f} s")
    yield Figure("its growth", f"{cpu:.1f}x", "<= 12x", cpu <= 12)
    yield Figure("peak RSS", f"{usual.peak_mib:.0f} MiB, {large.peak_mib:.0f} MiB")
    yield Figure("its growth", f"{memory:.1f}x", "<= 12x", memory <= 12)


def run_workflow(bench: ScriptedBench, steps: str, replies: int) -> Process:
    bench.write_job(tables=steps)
    run = bench.run("--agent", "flow").wait(0)
    require(bench.provider.served == replies, f"{bench.provider.served} replies, not {replies}")
    return run


def for_each(binary: Path, size: int) -> Iterator[Figure]:
    """Items of 2 kB in one for_each."""
    step = '[workflows.flow.steps.each]\nagent = "clerk"\nfor_each = "parts"\nprompt = "{{ item }}"'

    def measure(items: int) -> Process:
        with ScriptedBench(binary, 1, steady(0)) as bench:
            bench.rows.write_text(json.dumps({"parts": [f"{n} {'word ' * 400}" for n in range(items)]}))
            return run_workflow(bench, step, items)

    return compare(measure, size)


def session(binary: Path, size: int) -> Iterator[Figure]:
    """Messages in one session of a server. A window keeps the requests themselves from growing."""

    def measure(messages: int) -> Process:
        with ScriptedBench(binary, 0, steady(0, tokens=5)) as bench:
            bench.write_job(agent='context = { strategy = "window", max_tokens = 2000 }')
            server = bench.serve()
            port = server.port()
            for n in range(messages):
                task = call(port, "POST", "/v1/tasks?wait=true", {"session": "long", "input": f"{n} {'word ' * 40}"})
                require(task["status"] == "completed", f"a message did not complete: {task}")
            server.kill()
            return server

    return compare(measure, size)


def steps(binary: Path, size: int) -> Iterator[Figure]:
    """Steps of a workflow, each of which reads the one before."""

    def measure(count: int) -> Process:
        tables = ['[workflows.flow.steps.s0]\nagent = "clerk"']
        for n in range(1, count):
            prompt = f"{{{{ steps.s{n - 1}.output }}}}"
            tables.append(f'[workflows.flow.steps.s{n}]\nagent = "clerk"\nneeds = ["s{n - 1}"]\nprompt = "{prompt}"')
        with ScriptedBench(binary, ROWS, steady(0)) as bench:
            return run_workflow(bench, "\n".join(tables), count * ROWS)

    return compare(measure, size)


def calls(binary: Path, size: int) -> Iterator[Figure]:
    """Calls in one reply. They share one id, so each has to be given another."""

    def measure(count: int) -> Process:
        async def script(request: Request) -> Outcome:
            return Reply(call_ids=("call",) * count if request.turn == 1 else ())

        with ScriptedBench(binary, ROWS, script) as bench:
            run = bench.run().wait(0)
            require(all(result["tool_calls"] == count for result in bench.results()), "calls are missing")
            return run

    return compare(measure, size)


if __name__ == "__main__":
    run_cases(__doc__, {for_each: 100, session: 100, steps: 20, calls: 25})
