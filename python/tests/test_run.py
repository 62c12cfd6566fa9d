import asyncio
import datetime as dt
import json
import sys
import threading
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import cities, job

import regie
from regie._toml import dumps

ROWS = [
    {"city": "Bonn", "day": dt.date(2025, 2, 28), "price": Decimal("19.99"), "share": float("nan"), "n": 2**53 + 1},
    {"city": "Köln", "day": None, "price": None, "share": 0.5, "n": 2},
]
INPUTS = [
    {"city": "Bonn", "day": "2025-02-28", "price": 19.99, "share": None, "n": 2**53 + 1},
    {"city": "Köln", "day": None, "price": None, "share": 0.5, "n": 2},
]


def counting():
    calls = []

    def lookup(sku: str, regie_task_id: str):
        """Weighs a product."""
        calls.append(regie_task_id)
        return {"weight": 3}

    return lookup, calls


@pytest.mark.parametrize("kind", [list, iter, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.Table.from_pylist])
def test_rows_pass_through_unchanged(kind):
    results = regie.run(job(), kind(ROWS))
    assert [result["input"] for result in results] == INPUTS
    assert (results.finished, repr(results)) == (True, "<regie.Results: 2 completed, 0 failed>")


def test_a_job_file_keeps_its_folder_and_a_dict_starts_at_the_current_one(folder):
    tables = job()
    tables["agents"]["clerk"]["system_file"] = "system.txt"
    Path("job").mkdir()
    Path("job/job.toml").write_text(dumps(tables))
    Path("job/system.txt").write_text("You plan.")
    Path("-rows.csv").write_text("city\nBonn\n")
    lookup, calls = counting()
    assert regie.run("job/job.toml", Path("-rows.csv"), tools=[lookup])[0]["status"] == "completed"
    assert calls == ["1"]
    assert sorted(path.name for path in Path("job").iterdir()) == ["job.toml", "system.txt"]

    tables["agents"]["clerk"]["system_file"] = "job/system.txt"
    assert regie.run(tables, "-rows.csv")[0]["status"] == "completed"


@pytest.mark.parametrize("output", [None, "results.jsonl", "results.csv"])
def test_the_same_call_goes_on_and_repeats_nothing(output):
    lookup, calls = counting()
    first = regie.run(job(), cities(10), tools=[lookup], output=output, limit=4)
    second = regie.run(job(job={"budget_usd": 9}), cities(10), tools=[lookup], output=output)
    assert (len(first), [result["id"] for result in second]) == (4, [str(number) for number in range(10)])
    assert sorted(calls) == [str(number) for number in range(10)]
    assert second.output.exists()
    assert second.report()["completed"] == 10


def test_a_function_takes_the_settings_of_its_table():
    tables = job(tools={"lookup": {"python": "gone.py:lookup", "timeout": "300ms"}})
    tables["agents"]["clerk"]["tools"] = ["lookup"]
    release = threading.Event()

    def lookup(regie_task_id):
        if regie_task_id == "0":
            release.wait(20)

    results = regie.run(tables, cities(3), tools=[lookup])
    release.set()
    assert [result["tool_errors"] for result in results] == [1, 0, 0]


def test_a_declared_python_tool_runs_on_the_callers_interpreter():
    Path("shop.py").write_text("import sys\ndef lookup(): open('prefix', 'w').write(sys.prefix)")
    tables = job(tools={"lookup": {"python": "shop.py:lookup"}})
    tables["agents"]["clerk"]["tools"] = ["lookup"]
    regie.run(tables, cities(1))
    assert Path("prefix").read_text() == sys.prefix


def test_plain_functions_run_together():
    barrier = threading.Barrier(8, timeout=10)
    results = regie.run(job(), cities(8), tools={"meet": lambda: barrier.wait()})
    assert [(result["tool_calls"], result["tool_errors"]) for result in results] == [(1, 0)] * 8


def test_async_functions_run_together_also_under_a_running_loop():
    arrived = []

    async def meet():
        arrived.append(1)
        while len(arrived) < 8:
            await asyncio.sleep(0.01)

    async def main():
        return regie.run(job(), cities(8), tools=[meet])

    assert [(result["tool_calls"], result["tool_errors"]) for result in asyncio.run(main())] == [(1, 0)] * 8


def test_an_exception_fails_the_call_and_its_traceback_is_in_the_report():
    def lookup():
        raise ValueError("sold out")

    results = regie.run(job(), cities(1), tools=[lookup])
    assert (results[0]["status"], results[0]["tool_errors"]) == ("completed", 1)
    report = json.dumps(results.report())
    assert "ValueError: sold out" in report
    assert "in lookup" in report


def test_scores_get_fields_columns_or_the_whole_result():
    def in_city(status, city):
        return status == "completed" and city == "City 1"

    scores = {
        "in_city": in_city,
        "whole": lambda result: result["input"]["id"] / 2,
        "turns": "turns",
        "bad": lambda: 1 / 0,
    }
    results = regie.run(job(turns=1), cities(2), scores=scores)
    assert [result["scores"] for result in results] == [
        {"in_city": 0, "whole": 0, "turns": 1, "bad": None},
        {"in_city": 1, "whole": 0.5, "turns": 1, "bad": None},
    ]


def test_a_changed_score_is_computed_again_and_the_answers_stay():
    lookup, calls = counting()
    tables = job()
    tables["agents"]["clerk"]["tools"] = ["*"]
    regie.run(tables, cities(2), tools=[lookup])
    for worth in (1, 2):
        results = regie.run(tables, cities(2), tools=[lookup], scores={"worth": lambda output, n=worth: n})
        assert results.to_pandas()["scores.worth"].tolist() == [worth, worth]
    assert len(calls) == 2


def test_results_are_compared():
    a = regie.run(job(), cities(4), output="a.jsonl", scores={"good": lambda output: 0})
    b = regie.run(job(), cities(4), output="b.jsonl", scores={"good": lambda output: 1})
    assert a.compare(b)["scores"]["good"]["difference"] == 1
    assert b.compare("a.jsonl.db")["scores"]["good"]["lower"] == 4


def test_results_keep_their_own_numbers_after_a_fresh_start():
    a, b, c = (regie.run(job(), cities(4), scores={"good": str(worth)}, fresh=True) for worth in (1, 2, 4))
    assert [results.report()["scores"]["good"]["mean"] for results in (a, b, c)] == [1, 2, 4]
    assert (a.compare(c)["scores"]["good"]["difference"], c.compare(b)["scores"]["good"]["difference"]) == (3, -2)


@pytest.mark.parametrize("change", [{"rows": cities(2)}, {"scores": {"good": "0"}}, {"redo": "true"}])
def test_results_that_a_later_run_has_changed_are_not_reported(change):
    call = {"job": job(), "rows": cities(4), "scores": {"good": lambda output: 1}}
    first, same = regie.run(**call), regie.run(**call)
    assert first.report()["completed"] == 4
    with pytest.raises(regie.JobError, match="one store"):
        first.compare(same)
    later = regie.run(**call | change)
    for ask in (first.report, lambda: first.compare(later), lambda: later.compare(first)):
        with pytest.raises(regie.Error, match="a later run has changed"):
            ask()


def test_a_second_pass_takes_the_options_of_the_command():
    lookup, calls = counting()
    options = {"tools": [lookup], "model": {"clerk": "sim/other"}, "run_tools": True, "concurrency": 2}
    assert len(regie.run(job(), cities(6), sample=2, seed=1, **options)) == 2
    assert len(regie.run(job(), cities(6), **options)) == 6
    regie.run(job(), cities(6), redo_ids=[3], **options)
    regie.run(job(), cities(6), redo="input.city == 'City 5'", **options)
    assert calls[6:] == ["3", "5"]
    assert regie.run(job(), cities(1), repeat=2).to_pandas()["id"].tolist() == ["0#1", "0#2"]


def test_results_become_tables():
    tables = job(turns=1)
    answer = {"type": "object", "properties": {"sky": {"enum": ["clear"]}}, "required": ["sky"]}
    tables["agents"]["clerk"]["output_schema"] = answer
    rows = [
        {"id": 7, "city": "Bonn", "status": "new", "mixed": 1, "n": 2**53 + 1, "share": 1, "deep": [{"a": 1}]},
        {"id": 8, "city": "Lyon", "status": "old", "mixed": {"a": 1}, "share": 0.5, "deep": [{"b": [2]}]},
    ]
    results = regie.run(tables, rows)
    expected = {"id": [7, 8], "input.status": ["new", "old"], "status": ["completed"] * 2, "output.sky": ["clear"] * 2}
    expected["share"] = [1, 0.5]
    frame = results.to_pandas()
    assert frame[list(expected)].to_dict("list") == expected
    assert (frame["n"][0], frame["input_tokens"][0]) == (2**53 + 1, results[0]["usage"]["input_tokens"])
    expected |= {"n": [2**53 + 1, None], "mixed": ["1", '{"a": 1}']}
    assert results.to_polars().select(list(expected)).to_dict(as_series=False) == expected
    assert results.to_polars().to_dicts() == results.to_arrow().to_pylist()
    assert results.to_arrow().select(list(expected)).to_pydict() == expected


def test_a_run_that_stops_at_its_budget_warns_and_a_higher_one_goes_on():
    with pytest.warns(regie.Unfinished, match="budget"):
        results = regie.run(job(), cities(3), budget=0.0000001, progress=False)
    assert (results.finished, len(results), len(results.to_pandas()), len(results.to_polars())) == (False, 0, 0, 0)
    assert len(regie.run(job(), cities(3), budget=5)) == 3


def test_without_a_store_nothing_is_left(folder):
    results = regie.run(job(), cities(2), no_store=True)
    assert (len(results), list(folder.iterdir())) == (2, [])
    with pytest.raises(regie.Error, match="no store"):
        results.report()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"job": job(job={"budget": 1})}, r"(?s)^the job, line \d+: unknown key `budget`.*budget = 1"),
        ({"job": "missing.toml"}, "^missing.toml"),
        ({"rows": [{"city": "Bonn"}, {"town": "Lyon"}]}, "^the rows, line 2.*city"),
        ({"rows": [{"city": object()}]}, "^the rows, line 1.*`object`"),
        ({"rows": pd.DataFrame([[1, 2]], columns=["city", "city"])}, "two columns named `city`"),
        ({"rows": pa.table([[1], [2]], names=["city", "city"])}, "two columns named `city`"),
        ({"rows": [{"city": "Bonn", 1: "a", "1": "b"}]}, "^the rows, line 1: two different values are named `1`"),
        ({"budget": -1}, "expected US dollars"),
        ({"tools": [lambda: 1]}, "cannot name a tool"),
        ({"tools": [cities, cities]}, "two tools are named `cities`"),
        ({"tools": [cities], "cluster": "nats://127.0.0.1:1"}, "cannot call this process"),
    ],
)
def test_a_bad_call_raises_regies_message(arguments, words, capsys):
    with pytest.raises(regie.JobError, match=words):
        regie.run(**{"job": job(), "rows": cities(1), **arguments})
    assert capsys.readouterr().err == ""


def test_the_summary_is_shown_unless_progress_is_off(capsys):
    regie.run(job(), cities(2))
    assert "2 completed" in capsys.readouterr().err
    regie.run(job(), cities(2), progress=False)
    assert capsys.readouterr() == ("", "")
