"""Holds what Regie says of `together.py`'s job against the records of the model and of the tools."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from harness import require
from together_model import JUDGE, Billed, Json, Step, is_rejected, number_of, tools_of
from together_service import Call


@dataclass
class Books:
    """Everything that is known once a pass has ended."""

    tasks: int
    replies: list[Billed]
    calls: list[Call]
    # The replies whose refund was approved.
    approved: set[int]
    results: list[Json]
    summary: str
    report: Json

    def __post_init__(self) -> None:
        # A step's last reply is the one that Regie should have. It lost the others to a kill or an outage.
        self.kept = {reply.step: number for number, reply in enumerate(self.replies)}
        self.lost = set(range(len(self.replies))) - set(self.kept.values())

    def check(self, redone: set[int]) -> None:
        self.check_steps(redone)
        self.check_results(redone)
        self.check_effects(redone)
        self.check_row_costs()
        self.check_report()
        self.check_summary()

    def check_steps(self, redone: set[int]) -> None:
        attempts = [(False, row) for row in range(self.tasks)] + [(True, row) for row in redone]
        expected = {
            Step(is_redo, row, name)
            for is_redo, row in attempts
            if not is_rejected(row)
            for name in [*tools_of(row), "answer", JUDGE]
        }
        require(expected == set(self.kept), f"steps are missing, or were not asked for: {expected ^ set(self.kept)}")
        for number, reply in enumerate(self.replies):
            require(reply.has_own_scan, f"a request lacked its attachment: {reply}")
            require(reply.after not in self.lost, f"a reply was used, and then paid for again: see {reply}")
            require(not (reply.in_batch and number in self.lost), f"a batch's reply was paid for again: {reply}")

    def check_results(self, redone: set[int]) -> None:
        ids = [result["id"] for result in self.results]
        require(ids == [str(row) for row in range(self.tasks)], f"the results are not each id once, in order: {ids}")
        for row, result in enumerate(self.results):
            if is_rejected(row):
                require(result["status"] == "failed" and "not allowed" in result["error"]["message"], f"{result}")
                continue
            require(result["status"] == "completed", f"a good row failed: {result}")
            answer, verdict = (self.kept[Step(row in redone, row, name)] for name in ("answer", JUDGE))
            require(number_of(result["output"]) == answer == self.replies[verdict].after, f"a stale answer: {result}")
            require(result["scores"]["good"] == self.replies[verdict].is_good, f"not the judge's score: {result}")

    def check_effects(self, redone: set[int]) -> None:
        effects = [call for call in self.calls if call.tool != "look_up"]
        by_step = Counter(self.replies[call.reply].step for call in effects)
        require(by_step.total() == len(by_step), f"an effect was repeated: {by_step.most_common(3)}")
        require(len({call.key for call in effects}) == len(effects), "two effects had one idempotency key")
        keys = {(call.reply, call.key) for call in self.calls}
        require(len(keys) == len(dict(keys)), "a call changed its idempotency key")

        succeeded = {reply.after for reply in self.replies if reply.call_succeeded}
        invented = succeeded - {call.reply for call in self.calls}
        require(not invented, f"the calls of these replies succeeded without reaching the tool: {invented}")
        unknown = {call["idempotency_key"] for call in self.report["unknown_outcomes"]}
        for call in effects:
            require(call.tool != "refund" or call.reply in self.approved, f"nobody approved {call}")
            require(call.reply not in self.lost, f"a reply had an effect, and was then paid for again: {call}")
            require(call.reply in succeeded or call.key in unknown, f"an effect is in no book: {call}")

    def check_row_costs(self) -> None:
        kept: defaultdict[int, float] = defaultdict(float)
        billed: defaultdict[int, float] = defaultdict(float)
        for number, reply in enumerate(self.replies):
            billed[reply.step.row] += reply.cost
            kept[reply.step.row] += 0 if number in self.lost else reply.cost
        for row, result in enumerate(self.results):
            cost = result["cost_usd"]
            agrees = cost > kept[row] and cost >= billed[row] if result["cost_estimated"] else same(cost, billed[row])
            require(agrees, f"the provider billed ${billed[row]:.6f} for {result}")

    def check_report(self) -> None:
        kept = [self.replies[number] for number in self.kept.values()]
        failed = sum(map(is_rejected, range(self.tasks)))
        report, usage = self.report, self.report["usage"]
        for name, said, true in [
            ("completed", report["completed"], self.tasks - failed),
            ("failed", report["failed"], failed),
            ("waiting_calls", report["waiting_calls"], 0),
            ("open_batches", len(report["open_batches"]), 0),
            ("reserved_usd", report["reserved_usd"], 0),
            ("billed_usd", report["billed_usd"], sum(reply.cost for reply in kept)),
            ("cost_usd", report["cost_usd"], sum(result["cost_usd"] for result in self.results)),
            ("estimated_usd", report["estimated_usd"], report["cost_usd"] - report["billed_usd"]),
            ("cost by model", sum(model["cost_usd"] for model in report["models"].values()), report["cost_usd"]),
            # A batch costs half, so it saves as much as it costs.
            ("tier_saving_usd", report["tier_saving_usd"], sum(reply.cost for reply in kept if reply.in_batch)),
            ("input_tokens", usage["input_tokens"], sum(reply.input_tokens for reply in kept)),
            ("output_tokens", usage["output_tokens"], sum(reply.output_tokens for reply in kept)),
        ]:
            require(same(said, true), f"the report's {name} is {said}, and not {true}")

    def check_summary(self) -> None:
        good = sum(result["scores"]["good"] for result in self.results)
        for pattern, true in [
            (r"^([\d,]+) completed, [\d,]+ failed, in", self.report["completed"]),
            (r"^[\d,]+ completed, ([\d,]+) failed, in", self.report["failed"]),
            (r"^Score good: ([\d.]+)%", 100 * good / self.tasks),
            (r"^Cost: (?:\S+ billed in this run, )?\$([\d,.]+)", self.report["billed_usd"]),
            (r"^Cost: .*\$([\d,.]+) in doubt", self.report["estimated_usd"]),
        ]:
            said = (re.findall(pattern, self.summary, re.MULTILINE) or ["0"])[-1].replace(",", "")
            last_digit = 10 ** -len(said.partition(".")[2]) if float(said) else 1e-6
            require(abs(float(said) - true) < last_digit, f"the summary has {said} for {true}:\n{self.summary}")


def same(a: float, b: float) -> bool:
    return math.isclose(a, b, abs_tol=1e-7)
