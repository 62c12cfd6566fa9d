"""Attachments, Python tools, a pool, batches, approvals, a judge and a redo in one job, with kills and outages.

Each run takes the batch tier or the standard one. The cap starts at a third of the work, so that the job really meets
it, and is raised whenever it stops the job. The seed fixes the faults and their places, but not the order of the tasks.
"""

import json
import random
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

from harness import Process, Workspace, figure, options, require
from provider import INPUT_PRICE, OUTPUT_PRICE
from together_books import Books
from together_model import BATCH_SHARE, IMAGE_TOKENS, JUDGE, is_rejected, scan, tools_of
from together_service import MEMBERS, TOOL, Outage, Service

TOOLS = Path(__file__).with_name("together_tools.py")
JOB = f"""
[job]
concurrency = 24
python = {json.dumps(sys.executable)}

[agents.clerk]
model = {json.dumps([f"{member}/clerk" for member in MEMBERS])}
attach = ["scans/{{{{ id }}}}.gif"]
tools = ["look_up", "pay", "refund"]
max_turns = 4
max_output_tokens = 100

[agents.judge]
model = "{MEMBERS[0]}/{JUDGE}"
attach = ["scans/{{{{ input.id }}}}.gif"]
max_output_tokens = 100

[scores.good]
agent = "judge"
prompt = "Does {{{{ output }}}} answer ticket {{{{ id }}}}?"
value = "verdict == 'good'"
"""
PROVIDER = """
[providers.{member}]
base_url = "http://${{SERVICE}}/{member}"
batch_size = 25
batch_gather = "100ms"
batch_poll = "100ms"
"""
MODEL = f"""
price = {{ input = {INPUT_PRICE}, output = {OUTPUT_PRICE} }}
tiers = {{ batch = {BATCH_SHARE} }}
max_image_tokens = {IMAGE_TOKENS}
"""
POLICIES = {"look_up": "idempotent = true", "pay": "", "refund": "approval = true"}
# Who is down, and whether silently.
OUTAGES = [(of, is_silent) for is_silent in (False, True) for of in (MEMBERS, (TOOL,), MEMBERS[:1], MEMBERS[1:])]
DECIDE_EVERY = 0.5
# Without a new reply, the job counts as stuck after this many seconds.
PATIENCE = 120


class Soak(Workspace):
    def __init__(self, binary: Path, tasks: int, seed: int) -> None:
        super().__init__(binary, tasks)
        self.seed, self.rng = seed, random.Random(seed)
        self.cap = self.cap_step = round(steps(set(range(tasks))) * IMAGE_TOKENS * INPUT_PRICE / 1e6 / 3, 2)
        self.approved: set[int] = set()
        self.denied: set[int] = set()
        self.endings: Counter[str] = Counter()
        # The number of replies, and when it was first seen.
        self.progress = (0, time.monotonic())

    def set_up(self) -> None:
        super().set_up()
        self.store = f"{self.output}.db"
        self.service = self.enter_context(Service(self.seed))
        self.model = self.service.model
        threading.Thread(target=self.service.serve_forever, daemon=True).start()
        self.callback(self.service.shutdown)
        (self.folder / "scans").mkdir()
        for row in range(self.tasks):
            (self.folder / f"scans/{row}.gif").write_bytes(scan(row))
        tables = [JOB, *(PROVIDER.format(member=member) for member in MEMBERS)]
        tables += [f'[models."{member}/{name}"]{MODEL}' for member in MEMBERS for name in ("clerk", JUDGE)]
        for name, policy in POLICIES.items():
            tables.append(f'[tools.{name}]\npython = "{TOOLS}:{name}"\nenv = ["SERVICE"]\nconcurrency = 3\n{policy}')
        self.job.write_text("\n".join(tables))

    def read(self, command: str) -> Any:
        process = self.start(command, self.store, "--json")
        assert process.child.stdout
        with process.child.stdout as printed:
            text = printed.read()
        process.wait(0)
        return json.loads(text)

    def run_pass(self, rows: set[int], kills: int, outages: int, *arguments: str) -> Books:
        """Runs the command until every row has ended. Faults are placed by progress, to hit at any speed."""
        first = len(self.model.replies)
        self.kill_marks, self.outage_marks = (
            sorted((first + self.rng.uniform(0.02, 0.8) * steps(rows) for _ in range(count)), reverse=True)
            for count in (kills, outages)
        )
        tier = "batch"
        while True:
            run = self.run("--budget", self.cap, "--tier", tier, *arguments, env={"SERVICE": self.service.address})
            self.disturb(run)
            status = run.wait(0, 1, 3, -signal.SIGKILL).status
            report, said = self.read("report"), run.log.read_text()
            bill, cost = self.model.bill(), report["cost_usd"]
            require(bill - 1e-7 <= cost <= self.cap, f"the bill is ${bill}, the books ${cost} and the cap ${self.cap}")
            if status in (0, 1):
                require(not self.kill_marks, "the job ended before the last kill; give it more tasks")
                replies, calls = list(self.model.replies), list(self.service.calls)
                return Books(self.tasks, replies, calls, self.approved, list(self.results()), said, report)
            if status != 3:
                self.endings["kills"] += 1
            elif "waiting for approval" in said:
                self.endings["stops for approvals"] += 1
                self.decide()
            else:
                require("--budget" in said.partition("Stopped:")[2], f"the job stopped:\n{said}")
                self.endings["stops at the cap"] += 1
                figure("bill, and with what is in doubt", f"${bill:.4f}, ${cost:.4f}", f"<= ${self.cap:.2f}")
                self.cap = round(self.cap + self.cap_step, 2)
            tier = "standard" if tier == "batch" else self.rng.choice(["batch", "batch", "standard"])

    def disturb(self, run: Process) -> None:
        """Returns once the run has ended."""
        decided = time.monotonic()
        while not run.ended():
            served, now = len(self.model.replies), time.monotonic()
            if served > self.progress[0]:
                self.progress = (served, now)
            require(now < self.progress[1] + PATIENCE, f"the job is stuck:\n{run.log.read_text()[-2000:]}")
            if self.outage_marks and served >= self.outage_marks[-1]:
                self.outage_marks.pop()
                of, is_silent = OUTAGES[(self.seed + len(self.service.outages)) % len(OUTAGES)]
                self.service.outages.append(Outage(of, is_silent, now + self.rng.uniform(0.5, 2)))
            elif self.kill_marks and served >= self.kill_marks[-1]:
                self.kill_marks.pop()
                # A mark that was passed before this run began hits its recovery.
                time.sleep(self.rng.uniform(0, 0.3))
                run.kill()
            elif served and now > decided + DECIDE_EVERY:
                self.decide()
                decided = time.monotonic()
            time.sleep(0.005)

    def decide(self) -> None:
        for call in self.read("approvals"):
            reply = call["arguments"]["reply"]
            require(reply not in self.approved | self.denied, f"a decision was lost: {call}")
            is_denied = int(call["task"]) % 4 == 0
            (self.denied if is_denied else self.approved).add(reply)
            self.start("deny" if is_denied else "approve", self.store, call["id"]).wait(0)


def steps(rows: set[int]) -> int:
    """The replies that these rows need: their calls, the answer and the verdict."""
    return sum(len(tools_of(row)) + 2 for row in rows if not is_rejected(row))


def main() -> None:
    parser = options(__doc__, tasks=1000)
    parser.add_argument("--kills", type=int, default=30, help="a third of them in the redo")
    parser.add_argument("--outages", type=int, default=16, help="the same")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    kills, outages = args.kills // 3, args.outages // 3
    with Soak(args.bin, args.tasks, args.seed) as soak:
        books = soak.run_pass(set(range(args.tasks)), args.kills - kills, args.outages - outages)
        books.check(redone=set())
        bad = {row for row, result in enumerate(books.results) if not result["scores"]["good"]}
        soak.model.is_redo = True
        books = soak.run_pass(bad, kills, outages, "--redo", "scores.good == 0")
        books.check(redone=bad)

    disturbed = soak.service.disturbed
    # A soak that met none of one of these has shown nothing about it.
    met = {
        "rows redone": len(bad),
        "kills": soak.endings["kills"],
        "stops at the cap": soak.endings["stops at the cap"],
        "requests that met an outage": disturbed.total() - disturbed[TOOL],
        "calls that met an outage": disturbed[TOOL],
        **{f"replies of {member}": sum(reply.member == member for reply in books.replies) for member in MEMBERS},
        "replies in batches": sum(reply.in_batch for reply in books.replies),
        "replies outside batches": sum(not reply.in_batch for reply in books.replies),
        "replies lost in flight, and counted as in doubt": len(books.lost),
        "refunds approved": len(soak.approved),
        "refunds denied": len(soak.denied),
        "effects, each once": sum(call.tool != "look_up" for call in books.calls),
        "calls reported as unknown": len(books.report["unknown_outcomes"]),
    }
    figure("tasks ended, each once", f"{args.tasks:,}")
    for name, count in met.items():
        figure(name, f"{count:,}")
    figure("bill, and with what is in doubt", f"${soak.model.bill():.4f}, ${books.report['cost_usd']:.4f}")
    require(all(met.values()), "something above never happened; give the job more tasks, kills or outages")


if __name__ == "__main__":
    main()
