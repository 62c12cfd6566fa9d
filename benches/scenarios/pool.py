"""A pool of three members with unequal declared rates: is their sum used, and does it outlive the loss of one?

Each member answers 429 beyond its rate. The exit status is 1 if a target is missed.
"""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from cases import Figure, run_cases
from scripted import ENDED, PRICE, ScriptedBench
from strict_mock import Outcome, Refusal, Request, Script, steady

# Requests a second.
RATES = {"small": 10, "medium": 20, "large": 40}
TURNS = 2


class Members:
    """The script of the three models. Each allows its rate, and one second's worth at once."""

    def __init__(self) -> None:
        self.model = steady(0.2, turns=TURNS)
        self.free_at = dict.fromkeys(RATES, 0.0)
        self.rate_limited = 0

    async def __call__(self, request: Request) -> Outcome:
        now = time.monotonic()
        free_at = max(self.free_at[request.model], now - 1)
        if free_at > now:
            self.rate_limited += 1
            return Refusal(429, "Too many requests.")
        self.free_at[request.model] = free_at + 1 / RATES[request.model]
        return await self.model(request)


def write_job(bench: ScriptedBench) -> None:
    tables = (f'[models."bench/{name}"]\n{PRICE}\nrequests_per_minute = {rate * 60}' for name, rate in RATES.items())
    bench.write_job(model=[f"bench/{name}" for name in RATES], tables="\n".join(tables))


def with_outage(script: Script, member: str, after_requests: int) -> Script:
    count = itertools.count()

    async def outage(request: Request) -> Outcome:
        if next(count) >= after_requests and request.model == member:
            return Refusal(503, "Service Unavailable")
        return await script(request)

    return outage


def rates(binary: Path, rows: int) -> Iterator[Figure]:
    """All members are up. A task has two turns, and waits for the same member for the second."""
    members = Members()
    with ScriptedBench(binary, rows, members) as bench:
        write_job(bench)
        seconds = bench.run().wait(*ENDED).seconds
        yield bench.completed()
        served, requests = bench.provider.served, bench.provider.requests
    used = served / seconds / sum(RATES.values())
    yield Figure("replies", f"{served:,} in {seconds:.1f} s")
    yield Figure("share of the summed rates", f"{used:.1%}", ">= 90%", used >= 0.9)
    yield Figure("answered 429", f"{members.rate_limited / requests:.2%}")


def member_down(binary: Path, rows: int) -> Iterator[Figure]:
    """After half of the requests the largest member answers 503, and does not come back."""
    half = rows * TURNS // 2
    with ScriptedBench(binary, rows, with_outage(Members(), "large", half)) as bench:
        write_job(bench)
        seconds = bench.run().wait(*ENDED).seconds
        yield bench.completed()
        refused = bench.provider.requests - bench.provider.served
    total = sum(RATES.values())
    needed = half / total + half / (total - RATES["large"])
    yield Figure("time that the rates allow, time taken", f"{needed:.1f} s, {seconds:.1f} s")
    yield Figure("requests refused", f"{refused:,}")


if __name__ == "__main__":
    run_cases(__doc__, {rates: 1000, member_down: 1000})
