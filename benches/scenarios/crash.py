"""A job killed again and again, with a faulty provider and a tool that must not run twice.

The first cap covers half the work, so that the job really meets it. It is then raised for the rest.
"""

import json
import random
import signal
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler

from harness import Bench, cost_per_task, figure, options, receiver, require

TURNS, CONCURRENCY = 3, 64
SIM = f"--latency 20ms --turns {TURNS} --calls 1 --output-tokens 200"
# More than a request of this job reserves, which is what a kill can lose of it.
RESERVATION_USD = 0.01
# The model draws `ticket` from the prompt and the turn, so it names the task and the call even if the key changes.
TOOL = """
http = {{ method = "POST", url = "{url}" }}
input_schema.type = "object"
input_schema.required = ["ticket"]
input_schema.properties.ticket = {{ type = "string", pattern = "^[a-z]{{24}}$" }}
"""


def kill_repeatedly(bench: Bench, kills: int, caps: list[float], rng: random.Random) -> None:
    """Runs the job to its end. Kills are placed by progress, so that they hit on a machine of any speed."""
    marks = sorted((rng.uniform(0, 0.9) * bench.tasks * TURNS for _ in range(kills)), reverse=True)
    while True:
        run = bench.run("--budget", caps[0])
        if marks:
            if len(marks) % 5:
                bench.until_served(marks[-1], run)
                time.sleep(rng.uniform(0, 0.02))
            else:  # Every fifth comes early, to hit recovery too.
                time.sleep(rng.uniform(0, 0.2))
            run.kill()
        status = run.wait(0, 3, -signal.SIGKILL).status
        bill = bench.stats().bill
        require(bill <= caps[0], f"the bill of ${bill:.4f} is over the cap of ${caps[0]:.4f}")
        if status == -signal.SIGKILL:
            marks.pop()
            continue
        figure(f"bill at exit {status}", f"${bill:.4f}", f"<= ${caps[0]:.4f}", bill <= caps[0])
        caps = caps[1:]
        if status == 0:
            break
        require(bool(caps), f"the job stopped under its last cap:\n{run.log.read_text()}")
    figure("kills", f"{kills - len(marks)}")
    require(not marks, "the job ended before the last kill; give it more tasks")


def main() -> None:
    parser = options(__doc__, tasks=20_000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    by_call: Counter[str] = Counter()
    by_key: Counter[str] = Counter()

    def effect(request: BaseHTTPRequestHandler, body: bytes) -> None:
        by_call[json.loads(body)["ticket"]] += 1
        by_key[request.headers["Idempotency-Key"]] += 1

    with receiver(lambda *_: None) as url:
        cost = cost_per_task(args.bin, SIM, TOOL.format(url=url)) * args.tasks
    caps = [round(cost / 2, 4), round(cost * 1.1 + (args.kills + 1) * CONCURRENCY * RESERVATION_USD, 4)]
    with receiver(effect) as url, Bench(args.bin, args.tasks, f"{SIM} --error-rate 0.05") as bench:
        bench.write_job(CONCURRENCY, tool=TOOL.format(url=url))
        kill_repeatedly(bench, args.kills, caps, random.Random(args.seed))
        bench.require_all_completed()
        stats = bench.stats()
        report = bench.start("report", f"{bench.output}.db", "--json").child.stdout
        assert report
        unknown = len(json.load(report)["unknown_outcomes"])

    missing = args.tasks * (TURNS - 1) - len(by_call)
    figure("tasks completed, each once", f"{args.tasks:,}")
    figure("provider faults", f"{stats.failed:,} of {stats.requests:,}")
    figure("replies paid for again", f"{stats.served - args.tasks * TURNS:,}")
    figure("effects", f"{by_call.total():,}")
    figure("calls without effect, reported as unknown", f"{missing:,}, {unknown:,}")
    for name, counts in (("task and call", by_call), ("idempotency key", by_key)):
        repeats = counts.total() - len(counts)
        figure(f"repeated effects, by {name}", f"{repeats}", "0", repeats == 0)
        require(repeats == 0, f"an effect was repeated: {counts.most_common(3)}")
    require(0 <= missing <= unknown, "the effects do not match the calls")


if __name__ == "__main__":
    main()
