"""What the store costs in throughput, against a model that answers at once."""

from statistics import median

from harness import Bench, figure, options

ROUNDS = 3


def main() -> None:
    parser = options(__doc__, tasks=20_000)
    parser.add_argument("--latency", default="0ms", help="of the model; any wait hides some of the cost")
    args = parser.parse_args()

    def turns_per_second(*flags: str) -> float:
        with Bench(args.bin, args.tasks, f"--latency {args.latency}") as bench:
            bench.write_job(concurrency=256)
            run = bench.run(*flags).wait(0)
            bench.require_all_completed()
            return bench.stats().served / run.seconds

    # Interleaved, so that a drift in the machine's speed falls on both alike.
    rounds = [(turns_per_second(), turns_per_second("--no-store")) for _ in range(ROUNDS)]
    stored, bare = zip(*rounds, strict=True)
    for name, rates in (("with a store", stored), ("without", bare)):
        figure(f"turns a second {name} ({min(rates):,.0f} to {max(rates):,.0f})", f"{median(rates):,.0f}")
    cost = 1 - median(stored) / median(bare)
    figure("throughput lost to the store", f"{cost:.1%}", "<= 33.3%", cost <= 1 / 3)


if __name__ == "__main__":
    main()
