"""Fills one cache from two processes at once, and times a run that it answers whole against one on an instant model."""

import json
import statistics
from pathlib import Path

from harness import Bench, Process, figure, options, require

TARGET_MIB = 150
ROUNDS = 3


def fill_together(bench: Bench, cache: Path) -> None:
    """Each process takes every other row, so the cache is whole only if both could write to it."""
    halves = [bench.folder / f"half-{half}.jsonl" for half in (0, 1)]
    with bench.rows.open() as rows, halves[0].open("w") as even, halves[1].open("w") as odd:
        for number, row in enumerate(rows):
            (even, odd)[number % 2].write(row)
    runs = [bench.start("run", bench.job, half, "-o", f"{half}.out.jsonl", "--cache", cache) for half in halves]
    figure("two processes fill one cache: time", f"{max(run.wait(0).seconds for run in runs):.1f} s")

    measure = bench.start("cache", cache, "--json").wait(0)
    assert measure.child.stdout
    size = json.load(measure.child.stdout)
    figure("the cache's size", f"{size['bytes'] / 2**20:.0f} MiB")
    require(size["replies"] == bench.tasks, f"the cache has {size['replies']} replies")


def run_anew(bench: Bench, requests: int, *arguments: object) -> Process:
    for file in bench.folder.glob(f"{bench.output.name}*"):
        file.unlink()
    before = bench.stats().requests
    run = bench.run(*arguments).wait(0)
    require(bench.stats().requests - before == requests, f"the run did not send {requests} requests")
    bench.require_all_completed()
    return run


def main() -> None:
    args = options(__doc__, tasks=200_000).parse_args()
    with Bench(args.bin, args.tasks, "--latency 0ms --turns 1") as bench:
        bench.write_job(concurrency=256)
        cache = bench.folder / "replies.db"
        fill_together(bench, cache)
        runs: dict[str, list[Process]] = {"without a cache": [], "filling a cache": [], "fully cached": []}
        for number in range(ROUNDS):
            runs["without a cache"].append(run_anew(bench, args.tasks))
            runs["filling a cache"].append(run_anew(bench, args.tasks, "--cache", bench.folder / f"new-{number}.db"))
            runs["fully cached"].append(run_anew(bench, 0, "--cache", cache))

    seconds = {name: statistics.median(run.seconds for run in each) for name, each in runs.items()}
    for name, each in runs.items():
        peak = max(run.peak_mib for run in each)
        figure(f"{args.tasks:,} rows {name}: time", f"{seconds[name]:.1f} s")
        figure(f"{args.tasks:,} rows {name}: peak RSS", f"{peak:.0f} MiB", f"< {TARGET_MIB} MiB", peak < TARGET_MIB)
    ratio = seconds["fully cached"] / seconds["without a cache"]
    figure("fully cached, against no cache", f"{ratio:.2f}x", "< 1", ratio < 1)


if __name__ == "__main__":
    main()
