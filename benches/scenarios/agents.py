"""Very many tasks live at once in one process, each with a request in flight, then a tool call and another."""

from harness import Bench, figure, options, require


def main() -> None:
    parser = options(__doc__, tasks=100_000)
    parser.add_argument("--latency", default="60s", help="of the model; all tasks must start within it")
    args = parser.parse_args()
    with Bench(args.bin, args.tasks, f"--latency {args.latency} --turns 2 --calls 1") as bench:
        bench.write_job(concurrency=args.tasks, provider='h2c = true\nidle_timeout = "10m"')
        run = bench.run().wait(0)
        bench.require_all_completed()
        live = bench.stats().peak_in_flight

    figure("most requests in flight at the model server", f"{live:,}", f"{args.tasks:,}", live >= args.tasks)
    figure("peak RSS", f"{run.peak_mib:,.0f} MiB", "<= 2,048 MiB", run.peak_mib <= 2048)
    figure("per live task", f"{run.peak_mib * 1024 / live:.1f} KiB")
    figure("time, CPU", f"{run.seconds:.1f} s, {run.cpu_seconds:.1f} s")
    require(live >= args.tasks, "the tasks were never all live at once; try a longer --latency")


if __name__ == "__main__":
    main()
