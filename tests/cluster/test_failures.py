"""Workers, the coordinator and NATS fail, and the job comes out whole."""

import os
import shutil
import time
from signal import SIGCONT, SIGSTOP

from rig import ACK_WAIT_S, PATIENCE_S, excess, until

CHAOS_TASKS = int(os.environ.get("REGIE_CHAOS_TASKS", 400))


def test_a_frozen_worker_is_fenced(rig):
    rig.start_nats()
    rig.tasks(5)
    run = rig.coordinator()
    # One task stays with a worker of its own, so that the run is still on when the frozen one wakes.
    rig.busy_workers(["anchor"], "--concurrency", 1)
    [frozen] = rig.busy_workers(["frozen"])
    until(lambda: rig.tool.count("frozen") == 4, "four calls")
    frozen.send_signal(SIGSTOP)
    rig.tool.held.remove("frozen")
    heir = rig.worker("heir")
    until(lambda: len(rig.results()) == 4, "the frozen worker's tasks to be finished")
    heir.terminate()
    heir.ends(143)
    requests = rig.model.stats()["requests"]

    # It wakes to the answers of its four calls, and would go on from there.
    frozen.send_signal(SIGCONT)
    time.sleep(2)
    assert (rig.model.stats()["requests"], rig.tool.count("frozen")) == (requests, 4)
    rig.tool.held.clear()
    run.ends()
    frozen.ends()
    rig.assert_all_done_once()


def test_a_worker_that_wakes_after_the_run_leaves(rig):
    rig.start_nats()
    rig.tasks(4)
    run = rig.coordinator()
    [frozen] = rig.busy_workers(["frozen"])
    frozen.send_signal(SIGSTOP)
    rig.tool.held.clear()
    rig.worker("heir")
    run.ends()
    requests = rig.model.stats()["requests"]
    frozen.send_signal(SIGCONT)
    # Well before it would give NATS up for lost.
    assert "The run is over" in frozen.ends(patience=PATIENCE_S / 2)
    assert rig.model.stats()["requests"] == requests
    rig.assert_all_done_once()


def test_a_worker_with_a_bad_key_fails_no_task(rig):
    rig.start_nats()
    rig.tasks(12)
    rig.worker("alone", MODEL_URL=rig.tool.url)
    assert "no worker is left" in rig.coordinator().ends(3)

    run = rig.coordinator()
    rig.busy_workers("a")
    assert "401" in rig.worker("second", MODEL_URL=rig.tool.url).ends(3)
    rig.tool.held.clear()
    run.ends()
    rig.assert_all_done_once()


def test_the_only_nats_server_may_restart(rig):
    rig.start_nats()
    rig.tasks(40)
    run = rig.coordinator()
    rig.busy_workers("ab")
    rig.nats.nodes["nats-0"].kill()
    rig.nats.nodes["nats-0"].wait()
    rig.tool.held.clear()
    rig.nats.restart("nats-0")
    run.ends()
    rig.assert_all_done_once()
    assert sum(row["cost_usd"] for row in rig.results()) >= rig.model.bill() - 1e-9


def test_workers_of_the_old_job_leave_when_the_coordinator_returns_with_a_new_one(rig):
    rig.start_nats()
    rig.tasks(10)
    run = rig.coordinator()
    [old] = rig.busy_workers(["old"], "--concurrency", 1)
    run.kill()
    run.wait()
    rig.job(system="You take orders politely.")
    run = rig.coordinator("--accept-changes")
    until(lambda: "queued" in run.said(), "the new job to be announced")
    rig.busy_workers(["new"])
    rig.tool.held.remove("old")
    assert "the system prompt of agent `clerk`" in old.ends(2)
    rig.tool.held.clear()
    run.ends()
    rig.assert_all_done_once()


def test_workers_go_on_while_the_coordinator_is_dead(rig):
    rig.start_nats()
    rig.tasks(20)
    run = rig.coordinator()
    [worker] = rig.busy_workers("a")
    until(lambda: rig.nats.stream("tasks")["state"]["messages"] == 20, "all tasks to be queued")
    run.kill()
    rig.tool.held.clear()
    until(lambda: rig.nats.stream("tasks")["state"]["messages"] == 0, "the queue to drain")
    rig.coordinator().ends()
    worker.ends()
    rig.assert_all_done_once()
    assert rig.model.stats()["served"] == 3 * 20
    assert not rig.nats.streams()


def test_a_nats_that_lacks_the_unfinished_run_is_refused(rig):
    rig.start_nats()
    rig.tasks(4)
    run = rig.coordinator()
    until(lambda: (tasks := rig.nats.stream("tasks")) and tasks["state"]["messages"] == 4, "all tasks to be queued")
    for process in [run, rig.nats.nodes["nats-0"]]:
        process.kill()
        process.wait()
    shutil.rmtree(rig.nats.folder)
    rig.nats.restart("nats-0")
    assert "this NATS does not have it" in rig.coordinator().ends(2)

    rig.worker("a")
    rig.coordinator("--accept-changes").ends()
    rig.assert_all_done_once()


def test_a_dead_workers_spending_counts_against_the_budget(rig):
    rig.start_nats()
    rig.tasks(100)
    run = rig.coordinator("--budget", 0.1)
    doomed = rig.worker("doomed", "--concurrency", 2)
    until(lambda: rig.model.bill() > 0.03, "some spending")
    doomed.kill()
    rig.worker("heir")
    assert "--budget" in run.ends(3)
    assert 0.06 < rig.model.bill() <= 0.1


def test_chaos(rig):
    """Each blow falls at a point of the job's progress, so that all of them land at any size."""
    # The rate makes the job last through the blows, and the cap is a third above its cost.
    rate, cap = min(CHAOS_TASKS // 10, 100), CHAOS_TASKS * 0.0025
    patience = 2 * PATIENCE_S + 3 * CHAOS_TASKS / rate
    rig.start_nats(size=3)
    rig.job(job=f"budget_usd = {cap}", provider=f"requests_per_minute = {60 * rate}", tool=f'rate = "{rate * 0.6}/s"')
    rig.tasks(CHAOS_TASKS)
    room = ["--concurrency", 16]

    def reach(share):
        until(lambda: run.poll() is not None or len(rig.tool.calls) >= share * 2 * CHAOS_TASKS, share, patience)
        assert run.poll() is None, run.said()

    run = rig.coordinator()
    a, b, c = rig.busy_workers("abc", *room)
    rig.tool.held.clear()

    reach(0.1)
    a.kill()
    d = rig.worker("d", *room)

    reach(0.2)
    b.send_signal(SIGSTOP)
    time.sleep(ACK_WAIT_S + 3)
    b.send_signal(SIGCONT)

    reach(0.55)
    run.kill()
    run.wait()
    run = rig.coordinator()

    reach(0.7)
    leader = until(lambda: rig.nats.stream("journal")["cluster"].get("leader"), "the journal's leader")
    rig.nats.nodes[leader].kill()

    reach(0.85)
    c.kill()
    e = rig.worker("e", *room)

    run.ends(patience=patience)
    rig.assert_all_done_once()
    # A call is lost only if its worker was struck between recording it and making it.
    assert 2 * CHAOS_TASKS - 3 * 16 <= len(rig.tool.calls) <= 2 * CHAOS_TASKS
    assert rig.model.bill() <= min(cap, sum(row["cost_usd"] for row in rig.results()) + 1e-9)
    assert excess(rig.model.readings, rate) <= rate
    assert excess(rig.tool.readings(), rate * 0.6) <= rate * 0.6
    for worker in [b, d, e]:
        worker.ends()
    until(lambda: not rig.nats.streams(), "the streams to be deleted")
