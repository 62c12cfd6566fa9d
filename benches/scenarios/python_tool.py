"""What a Python tool that imports pandas costs, beside a Rust one. Both read the same small file.

The Rust one is the built-in `read_file`. The tool runs on this interpreter, which needs pandas.
The exit status is 1 if a target is missed.
"""

import importlib.util
import json
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cases import Figure, run_cases
from harness import READ_PAGE, Bench, require

ROUNDS = 3
# One more, and the agent would be warned that it repeats itself.
CALLS_PER_TASK = 4
PYTHON_TOOL = 'python = "page.py:read_page"\nidempotent = true'
SOURCE = """
from typing import Literal

import pandas


def read_page(path: Literal["a.md"]) -> str:
    with open("pages/" + path) as page:
        return page.read()
"""


def call(binary: Path, rows: int) -> Iterator[Figure]:
    """One call at a time and no store, so that a task's time is the sum of its steps."""
    times: dict[str, list[float]] = {READ_PAGE: [], PYTHON_TOOL: []}
    for _ in range(ROUNDS):
        for tool, rounds in times.items():
            with calling(binary, rows, tool, CALLS_PER_TASK, concurrency=1) as bench:
                bench.run("--no-store").wait(0)
                rounds.append(statistics.mean(result["duration_ms"] for result in bench.results()) / CALLS_PER_TASK)
    rust, python = (statistics.median(rounds) for rounds in times.values())
    yield Figure("a call and its share of the turns, in Rust", f"{rust:.2f} ms")
    yield Figure("the same in Python", f"{python:.2f} ms")
    yield Figure("added to a call", f"{python - rust:.2f} ms", "< 1 ms", python - rust < 1)


def job(binary: Path, rows: int) -> Iterator[Figure]:
    """Rows with one call each, from start to exit, with a store. The workers' imports count."""
    times: dict[str, list[float]] = {READ_PAGE: [], PYTHON_TOOL: []}
    for _ in range(ROUNDS):
        for tool, rounds in times.items():
            with calling(binary, rows, tool, calls=1, concurrency=256) as bench:
                rounds.append(bench.run().wait(0).seconds)
    rust, python = (statistics.median(rounds) for rounds in times.values())
    yield Figure("with the Rust tool", f"{rust:.1f} s")
    yield Figure("with the Python tool", f"{python:.1f} s")
    yield Figure("ratio", f"{python / rust:.2f}x", "<= 2x", python <= 2 * rust)


@contextmanager
def calling(binary: Path, rows: int, tool: str, calls: int, concurrency: int) -> Iterator[Bench]:
    """A job whose tasks each make `calls` calls in turn. On leaving, all must have succeeded."""
    require(importlib.util.find_spec("pandas") is not None, "pandas is not installed")
    with Bench(binary, rows, f"--latency 0ms --turns {calls + 1} --calls 1") as bench:
        bench.write_job(concurrency, tool=tool)
        if tool == PYTHON_TOOL:
            (bench.folder / "page.py").write_text(SOURCE)
            interpreter = f"python = {json.dumps(sys.executable)}"
            bench.job.write_text(bench.job.read_text().replace("[job]", f"[job]\n{interpreter}"))
        yield bench
        bench.require_all_completed()
        for result in bench.results():
            require((result["tool_calls"], result["tool_errors"]) == (calls, 0), f"task {result['id']} lost a call")


if __name__ == "__main__":
    run_cases(__doc__, {call: 1000, job: 20_000})
