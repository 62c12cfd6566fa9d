"""`regie.run` without `output`."""

import contextlib
import hashlib
import json
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import cities, job

import regie
from regie import _toml


class Trips:
    """Runs the job over cities without ids, and knows which tasks called their tool."""

    def __init__(self):
        self.calls = []

    def run(self, names, **options):
        def lookup(regie_task_id: str) -> str:
            """Looks."""
            self.calls.append(regie_task_id)
            return "sunny"

        self.calls.clear()
        rows = [{"city": name} for name in names] if isinstance(names, str) else names
        return regie.run(job(), rows, tools=[lookup], progress=False, **options)


@pytest.mark.parametrize("options", [{}, {"redo": "changed", "accept_changes": True}])
@pytest.mark.parametrize(
    ("second", "paid"),
    [("xabcb", 1), ("cb", 0), ("bcba", 0), ("abxb", 1), ("abbbc", 1), ("xy", 2)],
)
def test_only_rows_that_are_new_are_paid_for(second, paid, options):
    trips = Trips()
    first = trips.run("abcb", scores={"is_a": "input.city == 'a'"})
    results = trips.run(second, scores={"is_a": "input.city == 'a'"}, **options)
    assert [(result["id"], result["input"]["city"]) for result in results] == [
        (str(number), name) for number, name in enumerate(second, 1)
    ]
    assert len(trips.calls) == paid
    report = results.report()
    assert (report["completed"], report["scores"]["is_a"]["rows"]) == (len(second), len(second))

    again = trips.run("abcb", scores={"is_a": "input.city == 'a'"})
    assert (trips.calls, again[0], again[2]) == ([], first[0], first[2])
    assert not list(Path(".regie").glob("*.bak"))


def test_a_changed_row_with_an_id_runs_again_also_from_a_file():
    trips = Trips()
    for city, paid in [("Bonn", ["a", "b"]), ("Ulm", ["b"]), ("Bonn", [])]:
        Path("rows.csv").write_text(f"id,city\na,Kiel\nb,{city}\n")
        assert [result["input"]["city"] for result in trips.run(Path("rows.csv"))] == ["Kiel", city]
        assert sorted(trips.calls) == paid


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_corrected_label_costs_nothing_wherever_its_row_has_been(has_ids):
    def run(names, gold):
        rows = [{"city": name, "gold": gold} | ({"id": name} if has_ids else {}) for name in names]
        results = trips.run(rows, scores={"right": "input.gold == 'new'"})
        assert [result["input"] for result in results] == rows
        return [result["scores"]["right"] for result in results], len(trips.calls)

    trips = Trips()
    assert run("abc", "old") == ([0, 0, 0], 3)
    assert run("ca", "new") == ([1, 1], 0)
    assert run("dbca", "new") == ([1, 1, 1, 1], 1)


@pytest.mark.parametrize("options", [{}, {"repeat": 2}, {"redo": "changed", "accept_changes": True}])
def test_ids_may_be_added_renumbered_and_removed(options):
    trips = Trips()
    trips.run("abcd", repeat=options.get("repeat"))
    for names, ids in [("abcd", [11, 12, 13, 14]), ("bcd", [11, 12, 13]), ("dba", "xyz"), ("ca", [None, None])]:
        rows = [{"city": name} | ({"id": id} if id else {}) for name, id in zip(names, ids, strict=True)]
        results = trips.run(rows, **options)
        assert ([result["input"] for result in results][:: options.get("repeat", 1)], trips.calls) == (rows, [])


def test_another_id_with_other_values_is_another_row():
    trips = Trips()
    trips.run([{"id": 1, "city": "Ulm", "guest": "Ann"}])
    trips.run([{"id": 2, "city": "Ulm", "guest": "Bob"}])
    assert trips.calls == ["2"]


@pytest.mark.parametrize("seed", range(8))
def test_rows_with_one_prompt_keep_their_own_answers(seed):
    def tasks_by_guest(rows):
        if seed % 2:
            rows = [row | {"id": number} for number, row in enumerate(rows)]
        results = regie.run(job(turns=1), rows, progress=False)
        with contextlib.closing(sqlite3.connect(results.store)) as store:
            keys = dict(store.execute("SELECT id, key FROM tasks"))
        return {result["input"]["guest"]: keys[result["id"]] for result in results}

    rng = random.Random(seed)
    rows = [{"city": rng.choice("ab"), "guest": number} for number in range(100)]
    first = tasks_by_guest(rows)
    kept = [row | rng.choice([{}, {"new": 1}]) for row in rng.sample(rows, 30)]
    second = tasks_by_guest([{"city": "a", "guest": -1}, *kept])
    assert [second[row["guest"]] for row in kept] == [first[row["guest"]] for row in kept]


def test_a_sample_takes_rows_that_have_moved():
    trips = Trips()
    trips.run("abcd")
    rows = [{"city": name, "new": 1} for name in "dcb"]
    assert ([result["input"] for result in trips.run(rows, sample=2)], trips.calls) == (rows, [])


def test_the_report_times_each_shown_task_once():
    trips = Trips()
    for names, options in [("abcde", {}), ("ab", {}), ("ab", {"redo": "true"}), ("eab", {})]:
        report = trips.run(names, **options).report()
        assert sum(tasks for _, tasks in report["task_latency"]["buckets"]) == len(names)
        assert sum(tasks for tasks, _ in report["timeline"].values()) == len(names)


def judged(system, **tables):
    tables = job(turns=1, **tables)
    tables["agents"]["critic"] = {"model": "sim/demo", "system": system}
    return tables


FAIR = {"fair": {"agent": "critic", "prompt": "Is this fair? {{ output }}", "value": "verdict | length"}}


@pytest.mark.parametrize("rows", [cities(2), "rows.csv"])
def test_a_change_of_the_judges_keeps_the_store(rows):
    Path("rows.csv").write_text("city\nUlm\n")
    store = regie.run(job(turns=1), rows).store
    for tables, options in [
        (judged("Be kind.", scores=FAIR), {}),
        (judged("Be strict."), {"scores": FAIR}),
        (judged("Be strict.", scores=FAIR), {"model": {"critic": "sim/other"}}),
        (judged("Be strict.", job={"agent": "clerk"}), {}),
    ]:
        assert regie.run(tables, rows, **options).store == store
    assert regie.run(judged("Be kind.", scores=FAIR), rows, model={"clerk": "sim/other"}).store != store


def test_another_model_for_a_job_files_judge_keeps_the_store():
    Path("job.toml").write_text(_toml.dumps(judged("Be kind.", scores=FAIR)))
    assert regie.run("job.toml", cities(1)).store == regie.run("job.toml", cities(1), model={"critic": "sim/b"}).store


@pytest.mark.parametrize("rows", [[{"city": "Ulm"}], "rows.csv"])
def test_an_output_that_was_named_after_its_judge_outlasts_that_judge(rows):
    Path("rows.csv").write_text("city\nUlm\n")
    Path(".regie").mkdir()
    agents = {
        "clerk": ["sim/demo", None, None, "Plan a day in {{ city }}.", None, None, None],
        "critic": ["sim/demo", "Be kind.", None, None, None, None, None],
    }
    named = str(Path(rows).absolute()) if rows == "rows.csv" else hashlib.sha256(b'{"city": "Ulm"}\n').hexdigest()
    name = hashlib.sha256(json.dumps([agents, named, None, None, None, None]).encode()).hexdigest()
    store = regie.run(judged("Be kind.", scores=FAIR), rows, output=f".regie/{name[:16]}.jsonl").store
    for tables in (judged("Be kind.", scores=FAIR), judged("Be strict.", scores=FAIR), job(turns=1)):
        assert regie.run(tables, rows).store == store


def test_repeats_follow_their_row():
    trips = Trips()
    trips.run("ab", repeat=2)
    assert [result["id"] for result in trips.run("bc", repeat=2)] == ["1#1", "1#2", "2#1", "2#2"]
    assert sorted(trips.calls) == ["2#1", "2#2"]


def test_all_calls_share_one_cap():
    spent = regie.run(job(), cities(20), progress=False).report()["cost_usd"]
    with pytest.warns(regie.Unfinished):
        results = regie.run(job(), cities(21)[10:], budget=spent, progress=False)
    assert (len(results), results.report()["cost_usd"]) == (10, spent)


def test_calls_at_the_same_time_take_turns():
    with ThreadPoolExecutor() as pool:
        counts = pool.map(lambda count: len(regie.run(job(), cities(count), progress=False)), [3, 4, 5])
    assert list(counts) == [3, 4, 5]


def test_the_outputs_of_an_earlier_release_are_found():
    trips = Trips()
    Path(".regie").mkdir()
    for names in ["abc", "xyz"]:
        rows = hashlib.sha256("".join(json.dumps({"city": name}) + "\n" for name in names).encode()).hexdigest()
        clerk = ["sim/demo", None, None, "Plan a day in {{ city }}.", None, None, None]
        name = hashlib.sha256(json.dumps([{"clerk": clerk}, rows, None, None, None, None]).encode()).hexdigest()
        trips.run(names, output=f".regie/{name[:16]}.jsonl")
    for names, paid in [("dabc", ["1"]), ("xz", []), ("abc", []), ("xyzw", ["4"])]:
        assert (len(trips.run(names)), trips.calls) == (len(names), paid)
