"""A run on a cluster looks like a local one."""

import json
import re

import pytest

from rig import NATS_SERVER, free_ports, until

VARIES = re.compile("_ms$|latency$|^(timeline|at|nonce|waited_for)$")


def steady(value):
    """Without what differs between any two runs."""
    if isinstance(value, dict):
        return {key: steady(inner) for key, inner in value.items() if not VARIES.search(key)}
    return [steady(inner) for inner in value] if isinstance(value, list) else value


def test_three_workers_give_what_a_local_run_gives(rig):
    rig.start_nats()
    rig.tasks(40)
    run = rig.coordinator()
    workers = rig.busy_workers("abc")
    assert len(rig.nats.streams()) == 3
    rig.tool.held.clear()
    run.ends()
    for worker in workers:
        assert "The run is over" in worker.ends()
    rig.assert_all_done_once()
    assert sum(row["cost_usd"] for row in rig.results()) == pytest.approx(rig.model.bill())
    assert not rig.nats.streams()

    rig.regie("run", "job.toml", "tasks.jsonl", "-o", "local.jsonl")
    assert steady(rig.results()) == steady(rig.results("local.jsonl"))
    for command, *args in [["report"], ["show", rig.ids[7]]]:
        cluster, local = (rig.json(command, store, *args) for store in ["out.jsonl.db", "local.jsonl.db"])
        assert steady(cluster) == steady(local)
    assert "budget" not in rig.json("report", "out.jsonl.db")["waited_ms"], "the job has no budget to wait for"


def test_a_finished_job_needs_no_worker_and_costs_nothing_more(rig):
    rig.start_nats()
    rig.tasks(5)
    rig.worker("a")
    rig.coordinator().ends()
    bill = rig.model.bill()
    rig.coordinator().ends()
    rig.assert_all_done_once()
    assert rig.model.bill() == bill
    assert not rig.nats.streams()


def test_failed_tasks_are_retried_from_their_start(rig):
    rig.start_nats()
    rig.tasks(5)
    job = rig.folder / "job.toml"
    job.write_text(job.read_text().replace("max_output_tokens", "max_turns = 1\nmax_output_tokens"))
    worker = rig.worker("a")
    rig.coordinator().ends(1)
    worker.ends()
    assert [row["error"]["kind"] for row in rig.results()] == ["max_turns"] * 5

    rig.job()
    rig.worker("b")
    rig.coordinator("--retry", "max_turns").ends()
    rig.assert_all_done_once()
    assert rig.model.stats()["served"] == 5 * (1 + 3)


def test_a_step_may_be_larger_than_a_nats_message(rig):
    rig.start_nats()
    rig.job(tool="approval = true\nmax_result_chars = 2_000_000")
    rig.tool.answer = b"x" * 1_500_000
    rig.tasks(1)
    # Each approval ends a run, so the next has to hand the large step back to a worker.
    for _ in range(2):
        worker = rig.worker("a")
        rig.coordinator().ends(3)
        worker.ends()
        rig.regie("approve", "out.jsonl.db", rig.json("approvals", "out.jsonl.db")[0]["id"])
    rig.worker("a")
    rig.coordinator().ends()
    rig.assert_all_done_once()
    assert rig.regie("show", "out.jsonl.db", rig.ids[0], "--json").count(rig.tool.answer.decode()) == 2


def test_a_row_larger_than_a_nats_message_fails_alone(rig):
    rig.start_nats()
    rows = [{"prompt": "x" * 1_500_000}, {"prompt": "Take an order."}]
    (rig.folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rig.worker("a")
    assert "max_payload" in rig.coordinator().ends(1)
    assert [row["status"] for row in rig.results()] == ["failed", "completed"]


def test_a_worker_whose_job_differs_is_refused_by_name(rig):
    rig.start_nats()
    rig.tasks(3)
    run = rig.coordinator()
    for change, name in [
        ({"system": "You take no orders."}, "the system prompt of agent `clerk`"),
        ({"tool": "idempotent = true"}, "tool `charge`"),
        ({"tool": "approval = true"}, "tool `charge`"),
        ({"tool": 'rate = "9/s"'}, "tool `charge`"),
        ({"provider": "requests_per_minute = 99"}, "`far"),
    ]:
        rig.job("other.toml", **change)
        assert name in rig.worker("odd", job="other.toml").ends(2)
    assert rig.model.stats()["requests"] == 0
    rig.worker("a")
    run.ends()
    rig.assert_all_done_once()


def test_a_second_job_of_the_same_name_is_refused(rig):
    rig.start_nats()
    rig.tasks(3)
    run = rig.coordinator()
    rig.busy_workers("a")
    assert "another job named `orders`" in rig.coordinator(out="other.jsonl").ends(2)
    rig.tool.held.clear()
    run.ends()
    rig.assert_all_done_once()


def test_workers_join_late_and_leave_without_losing_a_step(rig):
    rig.start_nats()
    rig.tasks(60)
    run = rig.coordinator()
    [early] = rig.busy_workers("a")
    [late] = rig.busy_workers("b")
    early.terminate()
    rig.tool.held.remove("a")
    early.ends(143)
    rig.tool.held.clear()
    run.ends()
    late.ends()
    rig.assert_all_done_once()
    assert (len(rig.tool.calls), rig.model.stats()["served"]) == (2 * 60, 3 * 60)


def test_an_interrupted_run_can_be_finished_without_the_cluster(rig):
    rig.start_nats()
    rig.tasks(200)
    run = rig.coordinator()
    [worker] = rig.busy_workers("a")
    run.terminate()
    rig.tool.held.clear()
    run.ends(143)
    worker.ends()
    assert len(rig.results()) < 200
    assert not rig.nats.streams()

    rig.regie("run", "job.toml", "tasks.jsonl", "-o", "out.jsonl", "--concurrency", 32)
    rig.assert_all_done_once()
    assert rig.model.stats()["served"] == 3 * 200


def test_calls_wait_for_approval_from_one_run_to_the_next(rig):
    rig.start_nats()
    rig.job(tool="approval = true")
    rig.tasks(6)
    for approved in [0, 6]:
        worker = rig.worker("a")
        rig.coordinator().ends(3)
        worker.ends()
        waiting = [call["id"] for call in rig.json("approvals", "out.jsonl.db")]
        assert (len(waiting), len(rig.tool.calls)) == (6, approved)
        rig.regie("approve", "out.jsonl.db", *waiting)
    rig.worker("a")
    rig.coordinator().ends()
    rig.assert_all_done_once()
    assert len(rig.tool.calls) == 12


def test_an_approval_reaches_a_worker_in_a_live_run(rig):
    rig.start_nats()
    rig.job(tool="approval = true")
    rig.tasks(2)
    rig.worker("a")
    rig.coordinator().ends(3)
    first, second = (call["id"] for call in rig.json("approvals", "out.jsonl.db"))

    # The first call is held, which keeps the run alive.
    rig.regie("approve", "out.jsonl.db", first)
    run = rig.coordinator()
    rig.busy_workers("b")
    assert len(rig.tool.calls) == 1
    rig.regie("approve", "out.jsonl.db", second)
    until(lambda: len(rig.tool.calls) == 2, "the second call")
    rig.tool.held.clear()
    run.ends(3)


def test_a_lone_leaf_node_serves_a_run(rig):
    (port,) = free_ports(1)
    (rig.folder / "hub.conf").write_text(f"listen: '127.0.0.1:-1'\nleafnodes {{ listen: '127.0.0.1:{port}' }}")
    rig.start("hub", NATS_SERVER, "-c", "hub.conf")
    remote = f"{{ url: 'nats://127.0.0.1:{port}' }}"
    (rig.folder / "leaf.conf").write_text(f"jetstream {{ domain: leaf }}\nleafnodes {{ remotes: [{remote}] }}")
    rig.start_nats("-c", "leaf.conf")
    rig.tasks(3)
    run = rig.coordinator()
    rig.worker("a")
    run.ends()
    rig.assert_all_done_once()
