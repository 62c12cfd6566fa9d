"""A job whose cap covers a tenth of its tasks: is the cap kept, and does it buy finished tasks?"""

from harness import INPUT_PRICE, OUTPUT_PRICE, Bench, cost_per_task, figure, options, require

SIM = "--latency 200ms --output-tokens 100"


def main() -> None:
    args = options(__doc__, tasks=1000).parse_args()
    cap = round(cost_per_task(args.bin, SIM) * args.tasks / 10, 6)
    with Bench(args.bin, args.tasks, SIM) as bench:
        bench.write_job(concurrency=200)
        run = bench.run("--budget", cap).wait(3)
        bill = bench.stats().bill
        # The server's bill is not by task, so it is split by the usage that its replies reported.
        usages = [result["usage"] for result in bench.results() if result["status"] == "completed"]

    useful = sum(usage["input_tokens"] * INPUT_PRICE + usage["output_tokens"] * OUTPUT_PRICE for usage in usages) / 1e6
    figure("cap, bill", f"${cap:.4f}, ${bill:.4f}")
    figure("tasks completed", f"{len(usages):,} in {run.seconds:.1f} s")
    figure("overshoot", f"{max(bill / cap - 1, 0):.1%}", "0%", bill <= cap)
    figure("share of the cap spent on completed tasks", f"{useful / cap:.1%}", ">= 90%", useful / cap >= 0.9)
    require(bill <= cap, "the bill is over the cap")
    require(useful <= bill, "the results claim more than the model server billed")


if __name__ == "__main__":
    main()
