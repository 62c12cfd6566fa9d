"""Scores, samples, repeats, redos and exports work on a cluster as they do in one process."""

import json

from pytest import approx

from rig import until

STORE = "out.jsonl.db"
REQUESTS_PER_TASK = 3

SCORES = """
[agents.judge]
model = "far/demo"
max_output_tokens = 200

[scores.calls]
value = "tool_calls == {calls}"

[scores.judged]
agent = "judge"
prompt = "{question} {{{{ output }}}}"
value = "'simulated' in verdict"
"""


def scored_job(rig, calls=2, question="Is this polite?"):
    rig.job(job='agent = "clerk"')
    with (rig.folder / "job.toml").open("a") as job:
        job.write(SCORES.format(calls=calls, question=question))


def run_with_worker(rig, *args):
    """Returns the number of requests that the run made."""
    before = rig.model.stats()["requests"]
    run = rig.coordinator(*args)
    worker = rig.worker("a")
    run.ends()
    # A run with nothing to hand out may be over before its worker has joined.
    worker.kill()
    return rig.model.stats()["requests"] - before


def export(rig, *args):
    lines = rig.regie("export", STORE, *args).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def test_workers_judge_and_new_scores_pay_only_for_new_questions(rig):
    rig.start_nats()
    rig.tasks(6)
    scored_job(rig)
    assert run_with_worker(rig) == 6 * (REQUESTS_PER_TASK + 1)
    assert [row["scores"] for row in rig.results()] == [{"calls": 1, "judged": 1}] * 6
    answers = [row["output"] for row in rig.results()]

    scored_job(rig, calls=7)
    assert run_with_worker(rig) == 0
    assert [row["scores"] for row in rig.results()] == [{"calls": 0, "judged": 1}] * 6

    scored_job(rig, calls=7, question="Is this short?")
    assert run_with_worker(rig) == 6
    assert [row["output"] for row in rig.results()] == answers
    assert sum(row["cost_usd"] for row in rig.results()) == approx(rig.model.bill())
    report = rig.json("report", STORE)
    assert report["cost_usd"] == approx(rig.model.bill())
    assert [(score["mean"], score["rows"]) for score in report["scores"].values()] == [(0, 6), (1, 6)]
    rig.assert_all_done_once()


def test_a_worker_with_other_scores_is_refused(rig):
    rig.start_nats()
    rig.tasks(2)
    scored_job(rig, calls=7)
    (rig.folder / "job.toml").rename(rig.folder / "other.toml")
    scored_job(rig)
    run = rig.coordinator()
    assert "the scores" in rig.worker("other", job="other.toml").ends(2)
    rig.worker("a")
    run.ends()
    assert [row["scores"]["calls"] for row in rig.results()] == [1, 1]


def test_a_sample_of_repeats_projects_the_job_and_counts_towards_it(rig):
    rig.start_nats()
    rig.tasks(10)
    scored_job(rig)
    requests_per_row = 2 * (REQUESTS_PER_TASK + 1)
    assert run_with_worker(rig, "--sample", 4, "--repeat", 2) == 4 * requests_per_row
    report = rig.json("report", STORE)
    assert (report["scores"]["calls"]["rows"], report["projection"]["rows"]) == (4, 10)

    assert run_with_worker(rig, "--repeat", 2) == 6 * requests_per_row
    assert [row["id"] for row in rig.results()] == [f"{id}#{number}" for id in rig.ids for number in (1, 2)]
    assert report["projection"]["cost_usd"] == approx(rig.model.bill(), rel=0.05)


def test_a_redo_outlives_its_coordinator_and_redoes_no_row_twice(rig):
    rig.start_nats()
    rig.tasks(12)
    scored_job(rig)
    run_with_worker(rig)
    kept = rig.results()[0]

    # The condition still holds for a row that has been redone.
    redo = ["--redo", f"id != '{kept['id']}'"]
    run = rig.coordinator(*redo)
    rig.worker("b", "--concurrency", 1)
    until(lambda: rig.tool.count("b") >= 5, "two rows to be redone")
    rig.tool.held.add("b")
    run.kill()
    run.wait()
    assert rig.tool.count("b") < 11 * 2

    run = rig.coordinator(*redo)
    rig.tool.held.clear()
    run.ends()
    assert rig.tool.count("b") == 11 * 2
    assert rig.model.stats()["requests"] == (12 + 11) * (REQUESTS_PER_TASK + 1)
    assert rig.results()[0] == kept
    assert [(row["id"], row["scores"]) for row in rig.results()] == [(id, {"calls": 1, "judged": 1}) for id in rig.ids]
    assert rig.json("report", STORE)["cost_usd"] == approx(rig.model.bill())


def test_a_new_column_is_followed_also_after_the_coordinator_was_killed(rig):
    rig.start_nats()
    rig.tasks(6)
    scored_job(rig)
    run = rig.coordinator()
    rig.busy_workers("a")
    run.kill()
    run.wait()
    tasks = rig.folder / "tasks.jsonl"
    rows = [json.loads(line) | {"team": "north"} for line in tasks.read_text().splitlines()]
    tasks.write_text("".join(json.dumps(row) + "\n" for row in rows))

    run = rig.coordinator()
    rig.tool.held.clear()
    run.ends()
    assert [row["input"] for row in rig.results()] == rows
    assert all(row["scores"] == {"calls": 1, "judged": 1} for row in rig.results())
    assert rig.model.stats()["requests"] == 6 * (REQUESTS_PER_TASK + 1)


def test_an_export_has_the_prompt_and_tools_that_each_row_last_ran_with(rig):
    rig.start_nats()
    rig.tasks(3)
    run_with_worker(rig)
    rig.job(system="You take orders politely.")
    (rig.folder / "ids.txt").write_text(rig.ids[1] + "\n")
    assert run_with_worker(rig, "--redo-ids", "ids.txt", "--accept-changes") == REQUESTS_PER_TASK

    lines = export(rig)
    prompts = [line["messages"][0]["content"] for line in lines]
    assert prompts == ["You take orders.", "You take orders politely.", "You take orders."]
    for line, result in zip(lines, rig.results(), strict=True):
        roles = [message["role"] for message in line["messages"]]
        assert roles == ["system", "user", "assistant", "tool", "assistant", "tool", "assistant"]
        assert (line["id"], line["messages"][-1]["content"]) == (result["id"], result["output"])
        assert [tool["function"]["name"] for tool in line["tools"]] == ["charge"]
    assert export(rig, "--where", f"id == '{rig.ids[2]}'") == lines[2:]


def test_variants_and_duplicates_run_on_workers_and_are_compared(rig):
    rig.start_nats()
    rig.tasks(3)
    scored_job(rig)
    with (rig.folder / "job.toml").open("a") as job:
        job.write('[variants.polite]\nagents.clerk.system = "You take orders politely."\n')
    tasks = rig.folder / "tasks.jsonl"
    rows = tasks.read_text()
    tasks.write_text(rows + json.dumps(json.loads(rows.splitlines()[0]) | {"id": "again"}) + "\n")

    # The two variants of a row may give one answer, and then share a judge's reply.
    requests = run_with_worker(rig, "--variants", "all", "--dedupe")
    assert 6 * REQUESTS_PER_TASK + 3 <= requests <= 6 * (REQUESTS_PER_TASK + 1)
    assert [row.get("duplicate_of") for row in rig.results()[-2:]] == [rig.ids[0]] * 2
    runs = rig.json("compare", STORE)["runs"]
    found = [(run["name"], run["rows"], run["scores"]["judged"]["mean"]) for run in runs]
    assert found == [("base", 4, 1), ("polite", 4, 1)]
    assert export(rig, "--where", "variant == 'polite'")[0]["messages"][0]["content"] == "You take orders politely."
    assert rig.json("report", STORE)["cost_usd"] == approx(rig.model.bill())
