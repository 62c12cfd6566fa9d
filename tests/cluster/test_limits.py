"""Limits hold for all workers together, by the servers' own counts."""

import time
from signal import SIGCONT, SIGSTOP

import pytest

from rig import excess, until


def test_the_budget_holds_and_a_higher_one_finishes_the_job(rig):
    rig.start_nats()
    rig.tasks(80)
    run = rig.coordinator("--budget", 0.08)
    workers = rig.busy_workers("abc", "--concurrency", 2)
    rig.tool.held.clear()
    assert "--budget" in run.ends(3)
    for worker in workers:
        worker.ends()
    # The lower bound shows that leases strand little.
    assert 0.06 < rig.model.bill() <= 0.08
    assert 0 < len(rig.results()) < 80

    rig.worker("d")
    rig.worker("e")
    rig.coordinator("--budget", 0.2).ends()
    rig.assert_all_done_once()
    assert rig.model.stats()["served"] == 3 * 80
    assert rig.model.bill() <= 0.2


def run_on_three_workers(rig, tasks):
    rig.start_nats()
    rig.tasks(tasks)
    run = rig.coordinator()
    rig.busy_workers("abc")
    rig.tool.held.clear()
    run.ends()
    rig.assert_all_done_once()


# A busy machine bunches requests, so these allow a second's worth. Unshared rates would be over by several.


def test_workers_share_a_providers_rate(rig):
    rig.job(provider="requests_per_minute = 1200")
    run_on_three_workers(rig, 50)
    assert excess(rig.model.readings, 20) <= 20


def test_workers_share_a_tools_rate(rig):
    rig.job(tool='rate = "15/s"')
    run_on_three_workers(rig, 50)
    assert excess(rig.tool.readings(), 15) <= 15


@pytest.mark.parametrize("limit", [{"provider": "requests_per_minute = 900"}, {"tool": 'rate = "15/s"'}], ids=min)
def test_a_pause_of_nats_is_not_followed_by_a_burst(rig, limit):
    rig.start_nats()
    rig.job(**limit)
    rig.tasks(64)
    rig.coordinator()
    rig.worker("a", "--concurrency", 64)
    until(lambda: len(rig.tool.calls) >= 10, "the rate to bind")

    # As in an election: the lease is still good, and no step can be recorded.
    rig.nats.nodes["nats-0"].send_signal(SIGSTOP)
    time.sleep(3)
    rig.nats.nodes["nats-0"].send_signal(SIGCONT)
    until(lambda: len(rig.tool.calls) >= 64, "the work to go on")
    assert excess(rig.tool.readings() if "tool" in limit else rig.model.readings, 15) <= 15
