"""A tool's backend answers 503 for a minute, after a tenth of the rows: how many are answered without it?

The minute is real, since Regie's probes cannot be scaled. The exit status is 1 if a target is missed.
"""

import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path

from cases import Figure, run_cases
from scripted import ENDED, ScriptedBench
from strict_mock import Outcome, Request, steady

CONCURRENCY = 50
DOWN_SECONDS = 60


def get(binary: Path, rows: int) -> Iterator[Figure]:
    """The tool is a GET, so its calls may be repeated."""
    return outage(binary, rows, "GET")


def post(binary: Path, rows: int) -> Iterator[Figure]:
    """The tool is a POST, so they may not."""
    return outage(binary, rows, "POST")


def outage(binary: Path, rows: int, method: str) -> Iterator[Figure]:
    model = steady(0.05, turns=2)
    without_tool: set[int] = set()
    calls = itertools.count()
    mended_at = -math.inf

    async def script(request: Request) -> Outcome:
        if request.after_failed_call:
            without_tool.add(request.row)
        return await model(request)

    def tool_status() -> int:
        nonlocal mended_at
        if next(calls) == rows // 10:
            mended_at = time.monotonic() + DOWN_SECONDS
        return 503 if time.monotonic() < mended_at else 200

    with ScriptedBench(binary, rows, script) as bench:
        bench.provider.tool_status = tool_status
        bench.write_job(method=method)
        run = bench.run("--concurrency", CONCURRENCY).wait(*ENDED)
        yield bench.completed()
    share = len(without_tool) / rows
    yield Figure("time", f"{run.seconds:.0f} s")
    yield Figure("rows answered without the tool", f"{len(without_tool):,}, {share:.1%}", "< 2%", share < 0.02)


if __name__ == "__main__":
    run_cases(__doc__, {get: 5000, post: 5000})
