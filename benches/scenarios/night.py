"""The mishaps of a night's job, at default settings: does the money still buy finished work?

Bills are the provider's own. A cap grows and shrinks with --size. The exit status is 1 if a target is missed.
"""

import night_faults as faults
import night_money as money
from cases import run_cases

if __name__ == "__main__":
    run_cases(
        __doc__,
        {
            money.bad_gateway: 3000,
            money.kill: 3000,
            money.hangup: 3000,
            money.task_budget: 1000,
            money.limit_in_stream: 100,
            money.generous_cap: 16,
            money.server_cap: 1000,
            money.approvals_cap: 1000,
            money.heavy_tail: 2000,
            money.slow_model: 11,
            faults.bad_row: 300,
            faults.bad_first_row: 100,
            faults.missing_model: 20,
            faults.all_refused: 1000,
            faults.stray_429: 3000,
            faults.queueing: 300,
            faults.parked: 200_000,
        },
    )
