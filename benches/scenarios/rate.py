"""A provider that allows 50 requests a second: how much of that is used, and how often is it exceeded?"""

from harness import Bench, figure, options

LIMIT = 50
# The case, what the job says, what the model server is told, the least use and the most refusals.
CASES = [
    ("declared", f"requests_per_minute = {LIMIT * 60}", "", 0.95, 0.005),
    ("undeclared", "", "", 0.85, 0.05),
    ("undeclared, no headers", "", "--no-rate-headers", 0.85, 0.05),
]


def main() -> None:
    args = options(__doc__, tasks=1000).parse_args()
    for case, provider, sim, least, most in CASES:
        with Bench(args.bin, args.tasks, f"--rate-limit {LIMIT}/s {sim}") as bench:
            bench.write_job(concurrency=200, provider=provider)
            run = bench.run().wait(0)
            bench.require_all_completed()
            stats = bench.stats()
        # This can pass 100%, since the server also allows one second's worth at once.
        used = stats.served / run.seconds / LIMIT
        refused = stats.rate_limited / stats.requests
        figure(f"{case}: requests", f"{stats.requests:,} in {run.seconds:.1f} s")
        figure(f"{case}: share of the allowed rate", f"{used:.1%}", f">= {least:.0%}", used >= least)
        figure(f"{case}: answered 429", f"{refused:.2%}", f"< {most:.1%}", refused < most)


if __name__ == "__main__":
    main()
