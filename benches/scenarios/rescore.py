"""Scores the ended rows of a large job again by an expression, and compares two such stores."""

import json
import shutil
from pathlib import Path

from harness import Bench, Process, figure, options, require

TARGET_SECONDS, TARGET_MIB = 10, 150


def write_scored_job(bench: Bench, divisor: int) -> None:
    """A row is correct if `divisor` divides its number. The expression reads the answer too, as a real one would."""
    bench.write_job(concurrency=256)
    value = f"'simulated' in normalize(output) and last_number(input.prompt) % {divisor} == 0"
    with bench.job.open("a") as job:
        job.write(f'[scores.correct]\nvalue = "{value}"\n')


def show(name: str, process: Process) -> None:
    seconds, peak = process.seconds, process.peak_mib
    figure(f"{name}: time", f"{seconds:.1f} s", f"< {TARGET_SECONDS} s", seconds < TARGET_SECONDS)
    figure(f"{name}: CPU time", f"{process.cpu_seconds:.1f} s")
    figure(f"{name}: peak RSS", f"{peak:.0f} MiB", f"< {TARGET_MIB} MiB", peak < TARGET_MIB)


def main() -> None:
    args = options(__doc__, tasks=200_000).parse_args()
    with Bench(args.bin, args.tasks, "--latency 0ms --turns 1") as bench:
        write_scored_job(bench, divisor=2)
        bench.run().wait(0)
        store = Path(f"{bench.output}.db")
        earlier_store = shutil.copy(store, bench.folder / "earlier.db")
        requests = bench.stats().requests

        write_scored_job(bench, divisor=4)
        show(f"rescoring {args.tasks:,} rows", bench.run().wait(0))
        require(bench.stats().requests == requests, "rescoring asked the model")
        bench.require_all_completed()
        for number, result in enumerate(bench.results()):
            require(result["scores"] == {"correct": number % 4 == 0}, f"task {number} scored {result['scores']}")

        compare = bench.start("compare", earlier_store, store, "--json").wait(0)
        show("comparing two stores", compare)
        assert compare.child.stdout
        comparison = json.load(compare.child.stdout)
        score = comparison["scores"]["correct"]
        found = (comparison["rows"], score["higher"], score["lower"])
        expected = (args.tasks, 0, len(range(2, args.tasks, 4)))
        require(found == expected, f"rows paired, up and down are {found}, not {expected}")


if __name__ == "__main__":
    main()
