"""A long job of one-turn tasks, killed near its end: its memory, and how soon it goes on."""

import signal
import time
from pathlib import Path

from harness import Bench, figure, options


def peak_mib(binary: Path, tasks: int, resume_seconds: int) -> float:
    with Bench(binary, tasks, "--latency 0ms --turns 1") as bench:
        bench.write_job(concurrency=256)
        first = bench.run()
        bench.until_served(tasks * 0.95, first)
        first.kill()
        first.wait(-signal.SIGKILL)
        # Requests that the dead run left in its sockets must not pass for the next one's.
        time.sleep(1)
        served = bench.stats().served
        second = bench.run()
        bench.until_served(served + 1, second)
        resumed = time.monotonic() - second.started
        second.wait(0)
        bench.require_all_completed()
        store_mib = Path(f"{bench.output}.db").stat().st_size / 2**20

    name = f"{tasks:,} tasks"
    figure(f"{name}: before the kill", f"{first.seconds:.1f} s, {first.peak_mib:.0f} MiB")
    figure(f"{name}: after it", f"{second.seconds:.1f} s, {second.peak_mib:.0f} MiB")
    figure(f"{name}: store", f"{store_mib:,.0f} MiB")
    figure(f"{name}: restart to first request", f"{resumed:.2f} s", f"< {resume_seconds} s", resumed < resume_seconds)
    return max(first.peak_mib, second.peak_mib)


def main() -> None:
    parser = options(__doc__, tasks=200_000)
    parser.add_argument("--large", action="store_true", help="also run ten times as many")
    args = parser.parse_args()
    peak = peak_mib(args.bin, args.tasks, resume_seconds=5)
    figure("peak RSS", f"{peak:.0f} MiB", "< 150 MiB", peak < 150)
    if args.large:
        ratio = peak_mib(args.bin, args.tasks * 10, resume_seconds=10) / peak
        figure("peak RSS with ten times the tasks", f"{ratio:.2f}x", "<= 1.5x", ratio <= 1.5)


if __name__ == "__main__":
    main()
