"""What a Python score is called with."""

import datetime as dt
import functools
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pytest
from support import cities, job

import regie
from regie._columns import Columns
from regie._score import RESULT_FIELDS, Score


def scored(score, rows, **options):
    rows = [{"city": "Bonn", **row} for row in rows]
    return [result["scores"]["s"] for result in regie.run(job(turns=1), rows, scores={"s": score}, **options)]


def given(cell, **parameter):
    """What a parameter with this `hint` and `default` gets for a cell, or the error."""
    seen = []

    def score(output, gold):
        seen.append(gold)

    score.__annotations__ = {"gold": parameter["hint"]} if "hint" in parameter else {}
    score.__defaults__ = (parameter["default"],) if "default" in parameter else None
    Path("rows.columns").write_text('{"gold": {"has_others": true}}')
    filled = {"result": dict.fromkeys(RESULT_FIELDS), "columns": {"gold": cell}, "absent": {}}
    reply = Score(score, Columns(Path("rows.columns"))).answer({"id": 1, "arguments": filled})
    return seen[0] if seen else reply["error"]


def test_a_parameter_with_a_default_gets_its_column_where_the_row_has_it():
    rows = [{"weight": 5}, {"weight": 0}, {}, {"weight": None}, {"Weight ": "7"}]
    assert scored(lambda output, weight=2: weight, rows) == [5, 0, 2, 2, 7]
    assert scored(lambda result, *, weight=2: weight * result["turns"], rows) == [5, 0, 2, 2, 7]


def test_a_lone_parameter_gets_the_column_of_its_name_unless_that_is_result():
    rows = [{"gold": 3, "result": 4}]
    assert scored(lambda gold: gold, rows) == [3]
    assert scored(lambda result: result["input"]["result"], rows) == [4]


@pytest.mark.parametrize("column", ["gold_label", "Gold Label", "GOLD-LABEL"])
def test_every_kind_of_parameter_finds_its_column_in_any_spelling(column):
    for score in (
        lambda gold_label: len(gold_label),
        lambda output, gold_label: len(gold_label),
        lambda output, gold_label="other": len(gold_label),
    ):
        assert scored(score, [{column: ""}, {column: "ab"}], no_store=True) == [0, 2]


def test_a_lone_parameter_finds_a_column_that_the_prompt_spells_otherwise():
    Path("rows.csv").write_text("City,Notes\nUlm,\n")
    results = regie.run(
        job(turns=1), "rows.csv", scores={"city": lambda City: len(City), "notes": lambda notes: len(notes)}
    )
    assert results[0]["scores"] == {"city": 3, "notes": 0}


def test_a_lone_parameter_that_names_a_column_never_gets_the_result():
    rows = [{"notes": "ab"}, {}, {"Notes": "a", "NOTES": "b"}]
    assert scored(lambda notes: len(notes), rows) == [2, None, None]


def test_other_keywords_are_the_other_columns_and_fields():
    assert scored(lambda output, **others: others["gold"] + others["turns"], [{"gold": 3, "turns": 9}]) == [4]


def test_what_a_partial_has_set_wins_over_a_column():
    def total(output, base, bonus=0, **others):
        return base + bonus

    assert scored(functools.partial(total, base=10), [{"base": 1, "bonus": 2}]) == [12]


def test_a_column_that_is_added_later_is_used():
    def weighed(output, weight=2):
        return weight

    assert scored(weighed, [{}]) == [2]
    assert scored(weighed, [{"weight": 3}]) == [3]


@pytest.mark.parametrize(
    ("cell", "parameter", "expected"),
    [
        ("18", {}, "18"),
        ("", {"default": None}, ""),
        (" 18 ", {"hint": int}, 18),
        ("18.0", {"hint": int}, 18),
        ("-4,750", {"hint": int}, -4750),
        (str(2**70 + 1), {"hint": int}, 2**70 + 1),
        ("1e-3", {"hint": float}, 0.001),
        ("4,750.123456789012345678", {"hint": Decimal}, Decimal("4750.123456789012345678")),
        ("2", {"hint": Literal[1, 2]}, 2),
        ("007", {"hint": int | str}, "007"),
        ("No", {"hint": bool}, False),
        (1.0, {"hint": bool}, True),
        (18.0, {"hint": str}, "18"),
        ('["a", "b"]', {"hint": list[str]}, ["a", "b"]),
        ("2025-02-28T00:00:00", {"hint": dt.date}, dt.date(2025, 2, 28)),
        ("", {"hint": int | None}, None),
        ("", {"hint": str | None, "default": "x"}, None),
        (None, {"hint": str}, ""),
        ("", {"hint": int, "default": 4}, 4),
        ("False", {"default": True}, False),
        ("0.5", {"default": 0}, 0.5),
        (3.0, {"default": 0}, 3),
    ],
)
def test_a_cell_is_read_as_the_type_of_its_parameter(cell, parameter, expected):
    assert repr(given(cell, **parameter)) == repr(expected)


@pytest.mark.parametrize(
    ("cell", "hint"),
    [("1,5", float), ("0,750", float), ("2.5", int), ("", int), ("maybe", bool), ("2025-02-28T09:00:00", dt.date)],
)
def test_a_cell_of_another_type_is_refused(cell, hint):
    assert given(cell, hint=hint).startswith("invalid arguments: `gold`: ")


def test_a_tool_that_judges_is_asked_again_only_after_an_edit():
    judged = job(turns=1, scores={"worth": {"tool": "appraise"}})
    calls = []

    def appraised(formula, rate, **options):
        names = {"calls": calls}
        exec(f"def appraise(rate): calls.append(1); return {formula}", names)
        tools = {"appraise": functools.partial(names["appraise"], rate=rate)}
        return regie.run(judged, cities(1), tools=tools, **options)[0]["scores"]["worth"], len(calls)

    assert appraised("rate + 1", 1) == appraised("rate + 1", 1, redo="scores.worth == 0") == (2, 1)
    assert appraised("rate + 2", 1) == (3, 2)
    assert appraised("rate + 2", 2) == (4, 3)


@pytest.mark.parametrize("options", [{"limit": 1}, {"sample": 1}])
def test_a_row_that_a_run_does_not_take_keeps_no_outdated_score(options):
    assert scored(lambda output: 1, [{}] * 3) == [1] * 3
    partly = scored(lambda output: 2, [{}] * 3, **options)
    assert (partly.count(2), partly.count(None)) == (1, 2)
    assert scored(lambda output: 2, [{}] * 3) == [2] * 3


def test_a_redo_chooses_rows_by_the_last_values_of_a_function():
    rows = [{"city": "Bonn", "gold": 1}, {"city": "Ulm", "gold": 0}]
    options = {"output": "out.jsonl", "scores": {"s": lambda output, gold: gold}}
    first = regie.run(job(turns=1), rows, **options)
    second = regie.run(job(turns=1), rows, redo="scores.s == 0", **options)
    assert [after["cost_usd"] > before["cost_usd"] for before, after in zip(first, second, strict=True)] == [
        False,
        True,
    ]
