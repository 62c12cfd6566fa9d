"""`regie.run` without `output`."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import cities, job

import regie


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
