"""A score has the same value whichever format its row came from."""

import datetime as dt
import random

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import regie

ROW_COUNT = 12
VALUES = {
    "count": [0, 1, 7, 18, -3, 4750],
    "share": [0.1, 0.75, 2.0, -1.5, 1e-05, 1234.5],
    "flag": [True, False],
    "word": ["cat", "Cat", " cat ", "007", "true", "4,750", 'a;b\n"c"', "Größe"],
    "day": [dt.date(2024, 2, 29), dt.date(2025, 12, 1)],
}
JOB = {"agents": {"clerk": {"model": "sim/demo", "prompt": "{{ question }}"}}, "sim": {"latency": "0ms", "turns": 1}}


def numbers(count: int | None, share: float | None):
    return (count or 0) + (share or 0)


def words(output, word: str, flag: bool | None):
    return len(word) + {True: 100, False: 200, None: 300}[flag]


def days(output, day: dt.date | None):
    return day.toordinal() if day else 0


def defaults(output, count=5, flag=False):
    return len(range(count)) + flag / 2


def table(rng):
    columns = {"question": [f"Question {number}" for number in range(ROW_COUNT)]}
    for name, values in VALUES.items():
        gaps = rng.choice([0, 0.3])
        columns[name] = [None if rng.random() < gaps else rng.choice(values) for _ in range(ROW_COUNT)]
    return columns


def expressions(rng):
    count, share, word = (rng.choice(VALUES[name]) for name in ("count", "share", "word"))
    order = rng.choice(["<", "<=", ">", ">="])
    sources = [
        f"input.count == {count}",
        f"input.count != {count}",
        f"input.count {order} {count}",
        f"input.count in [{count}, 7]",
        f"input.count == last_number('It is {count:,}.')",
        f"input.share == {share}",
        f"{share} {order} input.share",
        "input.flag == true",
        "input.flag != false",
        "input.flag in [false]",
        "input.word == 'cat'",
        "input.word == 4750",
        f"input.word {order} 7",
        f"normalize(input.word) == normalize({word!r})",
        "input.word != ''",
        "input.count == ''",
        "input.share == none",
    ]
    return {f"e{number}": source for number, source in enumerate(sources)}


def sources(columns):
    """The table in each form. With NumPy's types, a column of integers that has gaps is one of floats."""
    plain, arrow = pd.DataFrame(columns), pa.table(columns)
    forms = {
        "numpy": plain,
        "narrow": plain.astype({"share": "float32", "day": "datetime64[s]", "word": "category"}),
        "nullable": plain.convert_dtypes(),
        "arrow types": arrow.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": pl.DataFrame(columns),
        "arrow": arrow,
    }
    plain.to_csv("rows.csv", index=False)
    forms["nullable"].to_csv("nullable.csv", index=False)
    plain.to_json("rows.jsonl", orient="records", lines=True, date_format="iso")
    plain.to_parquet("rows.parquet")
    forms["narrow"].to_parquet("narrow.parquet")
    plain.to_excel("rows.xlsx", index=False)
    files = ["rows.csv", "nullable.csv", "rows.jsonl", "rows.parquet", "narrow.parquet", "rows.xlsx"]
    return forms | {name: name for name in files}


@pytest.mark.parametrize("seed", range(4))
def test_a_score_does_not_depend_on_the_format(seed):
    rng = random.Random(seed)
    columns = table(rng)
    functions = {function.__name__: function for function in (numbers, words, days, defaults)}
    scores = expressions(rng) | functions
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def scored(rows):
        return [result["scores"] for result in regie.run(JOB, rows, scores=scores, no_store=True, progress=False)]

    expected = scored(rows)
    assert [each["numbers"] for each in expected] == [numbers(row["count"], row["share"]) for row in rows]
    assert [each["e7"] == 1 for each in expected] == [row["flag"] is True for row in rows]
    assert all(each[name] is not None for each in expected for name in functions)
    differences = [
        f"{form}: {scores[name]} is {found[name]} and not {wanted[name]} for {row}"
        for form, source in sources(columns).items()
        for row, found, wanted in zip(rows, scored(source), expected, strict=True)
        for name in scores
        if found[name] != wanted[name]
    ]
    assert not differences, "\n".join(differences)


def received(hint, values):
    """What a parameter with this hint gets for each cell, by the form of the table."""
    frame = pd.DataFrame({"question": [f"Question {number}" for number in range(len(values))], "gold": values})
    frame.to_csv("rows.csv", index=False)
    frame.to_parquet("rows.parquet")
    frame.to_excel("rows.xlsx", index=False)
    seen, found = {}, {}

    def score(question, gold):
        seen[question] = gold
        return 1

    score.__annotations__ = {"gold": hint}
    for form, rows in {"frame": frame, "csv": "rows.csv", "parquet": "rows.parquet", "xlsx": "rows.xlsx"}.items():
        regie.run(JOB, rows, scores=[score], no_store=True, progress=False)
        found[form] = [seen.pop(question) for question in frame["question"]]
    return found


MOMENTS = [dt.datetime(2024, 2, 29), dt.datetime(2025, 1, 2, 9, 30)]
TEXTS = [
    ["1.10", "007", ""],
    ["1.0", "2.0"],
    ["3.0", "3.1", ""],
    ["true", "2025-01-02 09:30:00", "2025-01-02T00:00:00"],
]


@pytest.mark.parametrize(
    ("hint", "values", "expected"),
    [
        (str, [18, -7, None], ["18", "-7", ""]),
        (str | None, [18, None], ["18", None]),
        (str, [True, False, None], ["True", "False", ""]),
        (str, [MOMENTS[0], None], ["2024-02-29", ""]),
        (dt.datetime, MOMENTS, MOMENTS),
        (dt.datetime, MOMENTS[:1], MOMENTS[:1]),
        *[(str, texts, texts) for texts in TEXTS],
    ],
)
def test_a_hinted_parameter_gets_the_same_from_every_format(hint, values, expected):
    found = received(hint, values)
    assert found == dict.fromkeys(found, expected)
