"""Files that Python's libraries write are read with their values, and those libraries read the results."""

import csv
import datetime
import decimal
import io
import json
import os
import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import duckdb
import openpyxl
import pandas
import polars
import pytest
from PIL import Image

TEXTS = ["  padded ", 'say "x", twice', "two\nlines", "Größe 😀", "=1+1", "007"]
ROWS = [
    {
        "id": number,
        "text": text,
        "count": None if number == 2 else -number * 1000,
        "share": number / 7 + 0.5,
        "is_open": number % 2 == 0,
        "day": datetime.date(2024, 2, 23 + number),
        "at": datetime.datetime(2024, 2, 23 + number, 9, 30, 15),
    }
    for number, text in enumerate(TEXTS, 1)
]
NESTED = [
    {"id": 1, "long": 2**63 - 1, "price": decimal.Decimal("12.50"), "tags": ["a", None], "place": {"at": [1.5]}},
    {"id": 2, "long": None, "price": None, "tags": [], "place": {"at": None}},
    {"id": 3, "long": -(2**63), "price": decimal.Decimal("-0.01"), "tags": None, "place": None},
]
SCORED = """
[agents.clerk.output_schema]
type = "object"
required = ["city", "days", "price", "is_sunny", "stops"]
properties.city = { enum = ["Bonn"] }
properties.days = { type = "integer", enum = [3] }
properties.price = { type = "number", enum = [2.5] }
properties.is_sunny = { type = "boolean", enum = [true] }
properties.stops = { type = "array", enum = [["zoo"]] }

[scores.even]
value = "input.is_open"
"""
# What readers get wrong: separators, quotes, whitespace, and text that looks like a name or a value.
PIECES = [*",;\t|\"'\\\n\r #=", '""', "\r\n", "text", "id", "007", "1.0", "NaN", "null", "é", "😀", "\u2028", "\ufeff"]


def regie(*arguments, status=0):
    done = subprocess.run([os.environ["REGIE_BIN"], *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


def run(tasks, *options, more="", status=0):
    agent = '[sim]\nlatency = "0ms"\n[agents.clerk]\nmodel = "sim/demo"\nprompt = "Go."\n'
    Path("job.toml").write_text(agent + more)
    return regie("run", "job.toml", tasks, *options, status=status)


def results(path="out.jsonl"):
    with open(path, encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def inputs(tasks, *options):
    run(tasks, "-o", "out.jsonl", "--no-store", *options)
    return [result["input"] for result in results()]


def as_json(rows):
    def plain(value):
        return float(value) if isinstance(value, decimal.Decimal) else value.isoformat()

    return json.loads(json.dumps(rows, default=plain))


def with_pandas(rows, path):
    frame = pandas.DataFrame(rows, dtype=object)
    {".parquet": frame.to_parquet, ".csv": frame.to_csv}[Path(path).suffix](path, index=False)


def with_polars(rows, path):
    frame = polars.DataFrame(rows)
    {".parquet": frame.write_parquet, ".csv": frame.write_csv}[Path(path).suffix](path)


def with_duckdb(rows, path):
    table = duckdb.connect().from_arrow(polars.DataFrame(rows).to_arrow())
    {".parquet": table.write_parquet, ".csv": table.write_csv}[Path(path).suffix](path)


@pytest.mark.parametrize("rows", [ROWS, NESTED], ids=["flat", "nested"])
@pytest.mark.parametrize("write", [with_pandas, with_polars, with_duckdb])
def test_parquet_is_read_with_its_values(write, rows):
    write(rows, "rows.parquet")
    assert inputs("rows.parquet") == as_json(rows)


@pytest.mark.parametrize("write", [with_pandas, with_polars, with_duckdb])
def test_a_csv_is_read_with_its_text(write):
    write(ROWS, "rows.csv")
    assert inputs("rows.csv") == pandas.read_csv("rows.csv", dtype=str, keep_default_na=False).to_dict("records")


def test_a_workbook_is_read_with_its_values():
    workbook = openpyxl.Workbook()
    workbook.active.append(list(ROWS[0]))
    for row in ROWS:
        workbook.active.append(list(row.values()))
    for cell in workbook.active["B"]:
        cell.data_type = "s"
    workbook.save("rows.xlsx")
    # A workbook has 16 digits of a float.
    assert inputs("rows.xlsx") == as_json([{**row, "share": float(f"{row['share']:.16g}")} for row in ROWS])


@pytest.mark.parametrize(("output", "read"), [("out.parquet", pandas.read_parquet), ("out.xlsx", pandas.read_excel)])
def test_pandas_reads_the_results_with_their_types(output, read):
    with_polars(ROWS, "rows.parquet")
    run("rows.parquet", "-o", output, more=SCORED)
    table = read(output)
    assert list(table["text"]) == TEXTS
    assert list(table["count"].isna()) == [row["count"] is None for row in ROWS]
    assert list(table["share"]) == pytest.approx([row["share"] for row in ROWS], rel=1e-15)
    assert list(table["scores.even"]) == [0, 1, 0, 1, 0, 1]
    answers = table[["output.city", "output.days", "output.price", "output.is_sunny", "output.stops"]]
    assert list(answers.iloc[0]) == ["Bonn", 3, 2.5, True, '["zoo"]']
    assert [dtype.kind for dtype in answers.dtypes] == ["O", "i", "f", "b", "O"]


def test_polars_and_duckdb_read_parquet_results_without_rounding():
    with_polars(NESTED, "rows.parquet")
    run("rows.parquet", "-o", "out.parquet")
    expected = [row["long"] for row in NESTED]
    assert polars.read_parquet("out.parquet")["long"].to_list() == expected
    assert [value for (value,) in duckdb.connect().sql("SELECT long FROM 'out.parquet'").fetchall()] == expected


def test_a_workbook_of_results_has_no_formula_and_rounds_no_integer():
    Path("rows.json").write_text(json.dumps([{"=name": "=1+1", "long": 2**53 + 1, "text": "x" * 40_000}]))
    run("rows.json", "-o", "out.xlsx")
    header, row = openpyxl.load_workbook("out.xlsx").active.rows
    assert all(cell.data_type != "f" for cell in header + row)
    cells = {name.value: cell.value for name, cell in zip(header, row, strict=True)}
    assert (cells["=name"], cells["long"]) == ("=1+1", str(2**53 + 1))
    assert len(cells["text"]) == 32_767 and "cut to fit" in cells["text"]


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(5)))


def random_value(rng, depth=2):
    """Gives a value, and what it is read as."""
    if depth > 0 and rng.random() < 0.3:
        pairs = {random_text(rng): random_value(rng, depth - 1) for _ in range(rng.randrange(4))}
        written, read = ({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))
        return (written, read) if rng.random() < 0.5 else (list(written.values()), list(read.values()))
    huge = rng.getrandbits(80) + 2**64
    odd = [(float("nan"), None), (float("-inf"), None), (huge, str(huge))]
    plain = [None, True, random_text(rng), rng.getrandbits(64), -rng.getrandbits(63)]
    plain.append(rng.random() * 10.0 ** rng.randrange(-300, 300))
    return rng.choice(odd + [(value, value) for value in plain])


@pytest.mark.parametrize("seed", range(8))
def test_any_table_that_csv_writes_comes_back_unchanged(seed):
    rng = random.Random(seed)
    name, dialect = [("rows.csv", "excel"), ("rows.tsv", "excel-tab"), ("rows.csv", "unix")][seed % 3]
    # The first cell is filled, since a row of empty cells is skipped.
    rows = [{"key": f"k{n}", "text": random_text(rng), "a,b": random_text(rng)} for n in range(40)]
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], dialect=dialect)
        writer.writeheader()
        writer.writerows(rows)
    assert inputs(name) == rows


@pytest.mark.parametrize("seed", range(4))
def test_any_rows_that_json_writes_come_back_unchanged(seed):
    rng = random.Random(seed)
    pairs = [random_value(rng) for _ in range(100)]
    rows = [{"value": written} for written, _ in pairs]
    if seed < 2:
        name, text = "rows.jsonl", "".join(json.dumps(row, ensure_ascii=seed == 0) + "\n" for row in rows)
    else:
        name, text = "rows.json", json.dumps(rows, ensure_ascii=seed == 2, indent=2)
    Path(name).write_text(text, encoding="utf-8")
    assert inputs(name) == [{"value": read} for _, read in pairs]


def picture(kind):
    content = io.BytesIO()
    Image.new("RGB", (30, 20), "white").save(content, kind)
    return content.getvalue()


def test_the_bytes_of_a_parquet_column_are_attached_and_stored_once():
    kinds = ["png", "jpeg", "gif", "webp", "png"]
    polars.DataFrame({"scan": [*map(picture, kinds), None]}).write_parquet("rows.parquet")
    run("rows.parquet", "-o", "out.jsonl", more='attach = ["{{ scan }}"]')
    *with_scan, without = results()
    for kind, result in zip(kinds, with_scan, strict=True):
        assert result["input"]["scan"].startswith("sha256:")
        assert result["usage"]["input_tokens"] > without["usage"]["input_tokens"] + 100
        assert f"(image/{kind}, 30 x 20" in regie("show", "out.jsonl.db", result["id"]).stdout
    with closing(sqlite3.connect("out.jsonl.db")) as store:
        assert store.execute("SELECT count(*) FROM attachments").fetchone() == (4,)


def test_a_changed_scan_is_a_changed_row_and_another_file_a_bad_one():
    attach = 'attach = ["{{ path }}"]'
    Path("scans").mkdir()
    Path("scans/a.png").write_bytes(picture("png"))
    run("scans", "-o", "out.jsonl", more=attach)
    Path("scans/a.png").write_bytes(picture("gif"))
    assert "--accept-changes" in run("scans", "-o", "out.jsonl", more=attach, status=2).stderr
    Path("scans/notes.png").write_text("Not a picture.")
    assert "`notes.png` is not a PNG" in run("scans", more=attach, status=2).stderr
