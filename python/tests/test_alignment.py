"""Each answer comes back on its own row."""

import random
import warnings
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from support import PNG, cities, job

import regie

LETTERS = "abcdefghij"


def shout(word: str) -> str:
    if word == "c":
        raise ValueError("too shy")
    return word.upper()


def shouting(**settings):
    """A job that pays for one reply, and then answers with its row's `prompt` in capitals. It fails for `c`."""
    steps = {
        "think": {"agent": "clerk", "prompt": "Think."},
        "say": {"needs": ["think"], "tool": "shout", "arguments": {"word": "{{ prompt }}"}},
    }
    clerk = {"model": "sim/demo", "max_output_tokens": 100}
    return {
        "job": {"agent": "loud", **settings},
        "workflows": {"loud": {"steps": steps}},
        "agents": {"clerk": clerk},
        "sim": {"latency": "0ms", "turns": 1, "output_tokens": 100},
    }


def run(rows, settings=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", regie.Unfinished)
        return regie.run(shouting(**settings or {}), rows, tools=[shout], progress=False, **options)


def words(letters, index=None):
    return pd.DataFrame({"prompt": list(letters)}, index=index)


def answers(column):
    return [None if pd.isna(answer) else answer for answer in column]


def indexed(rng, frame):
    count = len(frame)
    some = [rng.randrange(3) for _ in range(count)]
    indexes = [
        pd.RangeIndex(count),
        pd.Index(some),
        pd.Index(rng.sample(range(1, count + 1), count)),
        pd.Index([f"sku-{number}" for number in range(count)], name="sku"),
        pd.Index([None if number == 0 else number / 2 for number in some]),
        pd.CategoricalIndex(map(str, some), name="status"),
        pd.date_range("2025-02-28", periods=count, tz="Europe/Berlin"),
        pd.period_range("2025-02", periods=count, freq="M"),
        pd.MultiIndex.from_arrays([some, range(count)]),
        pd.MultiIndex.from_arrays([some, frame["prompt"]], names=["shelf", "prompt"]),
    ]
    return frame.set_axis(rng.choice(indexes))


def rearranged(rng, frame):
    frame = frame.iloc[rng.sample(range(len(frame)), rng.randint(4, len(frame)))]
    return frame if rng.random() < 0.7 else frame.iloc[frame["prompt"].argsort().to_numpy()]


@pytest.mark.parametrize("seed", range(40))
def test_any_frame_gets_each_answer_on_its_own_row(seed):
    rng = random.Random(seed)
    whole = words(rng.choices(LETTERS, k=10))
    id_column = rng.choice([None, None, "id", "code"])
    if id_column:
        whole[id_column] = rng.sample(range(1, 11), 10)
    whole = indexed(rng, whole)
    settings = {"id_field": "code"} if id_column == "code" else {}
    options = {"output": rng.choice([None, "out.jsonl", "out.csv"]), "repeat": rng.choice([None, None, 2])}
    if rng.random() < 0.5 and (id_column or not options["output"]):
        run(rearranged(rng, whole), settings, **options)
    options |= rng.choice([{}, {}, {"limit": 2}, {"sample": 3, "seed": seed}, {"budget": 0.002, "concurrency": 1}])

    frame = rearranged(rng, whole).copy()
    is_series = not id_column and rng.random() < 0.2
    results = run(frame["prompt"] if is_series else frame, settings, **options)
    table = results.to_pandas()

    ended = table[table["status"].notna()]
    if options.keys() == {"output", "repeat"}:
        assert table.index.equals(frame.index.repeat(options["repeat"] or 1))
    elif "budget" not in options:
        assert len(ended) >= (options.get("limit") or options["sample"]) * (options["repeat"] or 1)
    assert table.index.names == frame.index.names
    try:
        frame["answer"], frame["state"] = table["output"], table["status"]
    except ValueError:
        # A row with two answers, which pandas refuses.
        assert options["repeat"]
        if frame.index.is_unique:
            assert answers(table["output"]) == [
                None if word == "c" else word.upper() for word in frame["prompt"][table.index]
            ]
        return
    assert frame["state"].count() == len(ended)
    done = frame[frame["state"].notna()]
    assert answers(done["answer"]) == [None if word == "c" else word.upper() for word in done["prompt"]]


def test_rows_that_share_a_label_do_not_share_an_answer():
    frame = words("abde", [0, 1, 0, 1])
    frame["answer"] = run(frame, limit=2).to_pandas()["output"]
    assert answers(frame["answer"]) == ["A", "B", None, None]

    twice = run(words("ab", [0, 0]), limit=1, repeat=2).to_pandas()
    assert answers(twice["output"]) == ["A", "A", None]


def test_a_budget_stop_leaves_the_other_rows_empty():
    frame = words("jihgfedb", range(8, 0, -1))
    results = run(frame, budget=0.002, concurrency=1)
    frame["answer"] = results.to_pandas()["output"]
    assert 0 < len(results) < 8
    assert answers(frame["answer"]) == list("JIHGFEDB")[: len(results)] + [None] * (8 - len(results))


def test_a_frame_may_change_after_the_call():
    frame = words("dab", pd.Index([5, 6, 7], name="n"))
    results = run(frame)
    frame.index.name = "renamed"
    frame.loc[5, "prompt"] = "e"
    frame = frame.sort_values("prompt").drop(7)
    frame["answer"] = results.to_pandas()["output"]
    assert (answers(frame["answer"]), results.to_pandas().index.name) == (["A", "D"], "n")


def test_earlier_rows_of_an_output_have_no_place_in_the_frame():
    run(words("abd"), output="out.jsonl")
    results = run(words("a", [2]), output="out.jsonl")
    assert sorted(result["output"] for result in results) == ["A", "B", "D"]
    assert results.to_pandas()["output"].to_dict() == {2: "A"}


@pytest.mark.parametrize("repeat", [None, 2])
def test_results_that_are_kept_by_position_follow_their_rows(repeat):
    options = {"output": "out.jsonl", "accept_changes": True, "repeat": repeat}
    run(words("abde"), **options)
    frame = words("exa", [9, 8, 7])
    with pytest.warns(UserWarning, match="^1 of the rows"):
        results = run(frame, **options)
    assert results.to_pandas()["output"].to_dict() == {9: "E", 7: "A"}
    assert results[0]["output"] == results.to_polars()["output"][0] == "E"
    assert run(frame, redo="changed", **options).to_pandas()["output"].to_dict() == {9: "E", 8: "X", 7: "A"}


@pytest.mark.parametrize("kind", [lambda frame: frame.to_dict("records"), pl.from_pandas, lambda _: "rows.csv"])
def test_other_rows_are_indexed_by_their_position(kind):
    frame = words("abdefghi")
    frame.to_csv(Path("rows.csv"), index=False)
    table = run(kind(frame), sample=3).to_pandas()
    assert table["output"].tolist() == frame["prompt"][table.index].str.upper().tolist()
    assert len(table) == 3


def test_rows_with_the_bytes_of_an_attachment_are_found():
    tables = job(turns=1)
    tables["agents"]["clerk"]["attach"] = ["{{ photo }}"]
    frame = pd.DataFrame({"city": ["Bonn", "Ulm"], "photo": [PNG, PNG + b"1"]}, index=[4, 2])
    assert regie.run(tables, frame).to_pandas()["city"].to_dict() == {4: "Bonn", 2: "Ulm"}


@pytest.mark.parametrize("names", [["id"], ["city"], ["id", "city"]])
def test_the_index_is_not_also_a_column(names):
    table = regie.run(job(turns=1), pd.DataFrame(cities(2)).set_index(names)).to_pandas()
    assert table.reset_index()[["id", "city"]].to_dict("records") == cities(2)


def test_every_table_has_every_column_once():
    tables = job(turns=1)
    sky = {"type": "object", "properties": {"sky": {"enum": ["clear"]}}, "required": ["sky"]}
    tables["agents"]["clerk"]["output_schema"] = sky
    names = [
        "status",
        "input.status",
        "input.input.status",
        "output",
        "output.sky",
        "scores.one",
        "error_kind",
        "input",
    ]
    row = {"city": "Bonn", **{name: f"my {name}" for name in names}}
    results = regie.run(tables, [row], scores={"one": "1"})
    for table in (
        results.to_pandas().to_dict("records"),
        results.to_polars().to_dicts(),
        results.to_arrow().to_pylist(),
    ):
        assert list(table[0].values())[: len(row)] == list(row.values())
        assert (table[0]["status"], table[0]["output.sky"], table[0]["scores.one"]) == ("completed", "clear", 1)

    with pytest.warns(regie.Unfinished):
        none = regie.run(tables, [row], scores={"one": "1"}, budget=0.0000001, fresh=True)
    for columns in (none.to_pandas().columns, none.to_polars().columns, none.to_arrow().column_names):
        assert {"output.sky", "scores.one"} <= set(columns)


def test_a_table_rounds_no_number():
    columns = {"mixed": [2**53 + 1, 0.5], "huge": [2**64 - 1, None], "signs": [2**64 - 1, -1], "flag": [True, 2]}
    rows = [{"city": "Bonn", **{name: values[number] for name, values in columns.items()}} for number in range(2)]
    assert repr(regie.run(job(turns=1), rows).to_pandas()[list(columns)].to_dict("list")) == repr(columns)
