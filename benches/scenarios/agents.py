"""Very many tasks live at once in one process, each with two requests and a tool call between them."""

import re
import time
from pathlib import Path

from harness import Bench, Process, figure, options, require, until


def most_live(run: Process) -> int:
    return max((int(count.replace(",", "")) for count in re.findall(r"([\d,]+) live", run.log.read_text())), default=0)


def has_stopped_growing(run: Process) -> bool:
    """A task counts as live a moment before it has its actor."""

    def pages() -> int:
        return int(Path(f"/proc/{run.child.pid}/statm").read_text().split()[1])

    before = pages()
    time.sleep(5)
    return pages() <= before * 1.001


def main() -> None:
    parser = options(__doc__, tasks=100_000)
    parser.add_argument("--in-flight", type=int, default=10_000, help="requests at once; the other tasks wait")
    parser.add_argument("--latency", default="6s", help="of the model; no task may end before all have started")
    parser.add_argument("--until-live", action="store_true", help="end the run once all tasks are live and waiting")
    args = parser.parse_args()
    with Bench(args.bin, args.tasks, f"--latency {args.latency} --turns 2 --calls 1") as bench:
        bench.write_job(concurrency=args.tasks, provider=f"h2c = true\nmax_in_flight = {args.in_flight}")
        run = bench.run()
        if args.until_live:
            until(lambda: run.ended() or most_live(run) >= args.tasks, "all tasks to be live", pause=1)
            until(lambda: run.ended() or bench.stats().peak_in_flight >= args.in_flight, "the requests", pause=1)
            until(lambda: run.ended() or has_stopped_growing(run), "the memory to settle")
            run.kill()
        else:
            run.wait(0)
            bench.require_all_completed()
        in_flight = bench.stats().peak_in_flight
        live = most_live(run)

    figure("most tasks live", f"{live:,}")
    figure("most requests in flight at the model server", f"{in_flight:,}")
    figure("peak RSS", f"{run.peak_mib:,.0f} MiB")
    figure("per live task", f"{run.peak_mib * 1024 / live:.1f} KiB")
    figure("time, CPU", f"{run.seconds:.1f} s, {run.cpu_seconds:.1f} s")
    require(live >= args.tasks and in_flight >= args.in_flight, "the load was never reached; try a longer --latency")


if __name__ == "__main__":
    main()
