"""Tool loops in a provider's batches, killed again and again, beside the bill of the standard tier."""

import json
import random
import signal
import time

from harness import Bench, Process, cost_per_task, figure, options, require

TURNS, CONCURRENCY, BATCH_SHARE = 3, 256, 0.5
SIM = f"--latency 500ms --turns {TURNS} --calls 1 --output-tokens 200"
LARGEST_BATCH = 10_000
MOST_MIB = 300


def write_job(bench: Bench) -> None:
    # A small job still gets many batches, so that kills fall between them.
    size = min(LARGEST_BATCH, max(1, bench.tasks // 20))
    provider = f'batch_poll = "200ms"\nbatch_gather = "300ms"\nbatch_size = {size}'
    bench.write_job(CONCURRENCY, provider)
    bench.job.write_text(bench.job.read_text().replace("price =", f"tiers = {{ batch = {BATCH_SHARE} }}\nprice ="))


def kill_repeatedly(bench: Bench, kills: int, rng: random.Random) -> list[Process]:
    """Runs the job to its end. Kills are placed by progress, so that they hit on a machine of any speed."""
    runs = []
    for number, mark in enumerate(sorted(rng.uniform(0, 0.9) * bench.tasks * TURNS for _ in range(kills)), 1):
        run = bench.run("--tier", "batch")
        if number % 5:
            bench.until_served(mark, run)
        # Every fifth comes early, to hit recovery too.
        time.sleep(rng.uniform(0, 0.3))
        run.kill()
        runs.append(run.wait(0, -signal.SIGKILL))
        require(run.status != 0, "the job ended before the last kill; give it more tasks")
    return [*runs, bench.run("--tier", "batch").wait(0)]


def main() -> None:
    parser = options(__doc__, tasks=200_000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    standard = cost_per_task(args.bin, SIM) * args.tasks
    with Bench(args.bin, args.tasks, SIM) as bench:
        write_job(bench)
        runs = kill_repeatedly(bench, args.kills, random.Random(args.seed))
        bench.require_all_completed()
        stats = bench.stats()
        booked = sum(result["cost_usd"] for result in bench.results())
        printed = bench.start("report", f"{bench.output}.db", "--json").child.stdout
        assert printed
        report = json.load(printed)

    # The model server counts tokens alone. A reply that came outside a batch would show in `booked`.
    bill = stats.bill * BATCH_SHARE
    twice = stats.served - args.tasks * TURNS
    peak = max(run.peak_mib for run in runs)
    figure("tasks completed, each once", f"{args.tasks:,}")
    figure("kills", f"{len(runs) - 1}")
    figure("time over all runs", f"{sum(run.seconds for run in runs):.1f} s")
    figure("peak memory", f"{peak:.0f} MiB", f"< {MOST_MIB} MiB", peak < MOST_MIB)
    figure("bill, and on the standard tier", f"${bill:.2f}, ${standard:.2f}")
    figure("share of the standard bill", f"{bill / standard:.1%}", "50%", bill / standard < BATCH_SHARE + 0.005)
    figure("requests billed twice", f"{twice:,}", "0", twice == 0)
    require(twice == 0, "a request was billed twice")
    require(abs(booked - bill) <= bill * 1e-6, f"the results cost ${booked:.6f}, and the bill is ${bill:.6f}")
    require(report["estimated_usd"] == 0, f"${report['estimated_usd']} is in doubt")
    require(not report["open_batches"], "a batch is still open")


if __name__ == "__main__":
    main()
