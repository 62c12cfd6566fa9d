"""`regie set`, `pause` and `resume` reach the workers through the coordinator."""

import time

from rig import until

STORE = "out.jsonl.db"
TAKES_EFFECT_S = 2


def live(rig):
    return (rig.json("report", STORE)["live"] or {}).get("stats", {})


def test_a_pause_holds_old_and_new_workers_and_is_no_stall(rig):
    rig.start_nats()
    rig.tasks(20)
    run = rig.coordinator("--budget", 1)
    rig.busy_workers("a")
    rig.regie("pause", STORE)
    time.sleep(TAKES_EFFECT_S)
    sent = rig.model.stats()["requests"]

    rig.tool.held.clear()
    rig.worker("b")
    # Longer than a stall takes to stop a run.
    time.sleep(4)
    assert run.poll() is None
    assert live(rig)["paused"]
    assert (rig.model.stats()["requests"], rig.tool.count("b")) == (sent, 0)

    rig.regie("resume", STORE)
    run.ends()
    rig.assert_all_done_once()


def test_each_worker_takes_a_new_concurrency(rig):
    rig.start_nats()
    rig.tasks(20)
    run = rig.coordinator()
    rig.busy_workers("ab", "--concurrency", 1)
    rig.regie("set", STORE, "--concurrency", 3)
    until(lambda: live(rig).get("concurrency") == 6, "the workers' reports")
    until(lambda: (rig.tool.count("a"), rig.tool.count("b")) == (3, 3), "three calls from each")
    rig.tool.held.clear()
    run.ends()
    rig.assert_all_done_once()


def test_a_raised_budget_finishes_the_job(rig):
    rig.start_nats()
    rig.tasks(80)
    run = rig.coordinator("--budget", 0.08)
    rig.busy_workers("ab", "--concurrency", 2)
    rig.regie("set", STORE, "--budget", 1)
    until(lambda: live(rig).get("budget_usd") == 1, "the new budget")
    rig.tool.held.clear()
    run.ends()
    rig.assert_all_done_once()


def test_a_budget_that_is_set_on_a_run_without_one_stops_it(rig):
    rig.start_nats()
    rig.tasks(80)
    run = rig.coordinator()
    rig.busy_workers("ab", "--concurrency", 2)
    rig.regie("set", STORE, "--budget", 0.08)
    time.sleep(TAKES_EFFECT_S)
    rig.tool.held.clear()
    assert "in doubt" not in run.ends(3)
    assert 0.04 < rig.model.bill() <= 0.08


def test_a_lowered_budget_outlasts_its_coordinator(rig):
    rig.start_nats()
    rig.tasks(80)
    run = rig.coordinator("--budget", 5)
    rig.busy_workers("ab", "--concurrency", 2)
    rig.regie("set", STORE, "--budget", 0.08)
    run.kill()
    run.wait()
    run = rig.coordinator("--budget", 5)
    time.sleep(TAKES_EFFECT_S)
    rig.tool.held.clear()
    run.ends(3)
    assert rig.model.bill() <= 0.08


def test_a_budget_is_refused_if_a_model_has_no_price(rig):
    job = rig.folder / "job.toml"
    job.write_text(job.read_text().replace("price = { input = 1, output = 5 }", ""))
    rig.start_nats()
    rig.tasks(4)
    run = rig.coordinator()
    rig.busy_workers("a")
    assert "far/demo" in rig.regie("set", STORE, "--budget", 1, status=2)
    rig.tool.held.clear()
    run.ends()
