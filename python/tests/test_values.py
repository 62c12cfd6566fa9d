import collections
import contextlib
import dataclasses
import datetime as dt
import email
import enum
import json
import sqlite3
import uuid
from decimal import Decimal
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import PIL.Image
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from matplotlib.figure import Figure
from support import PNG

from regie._worker.values import image_of, plain


class Colour(str, enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: float


class Order(pydantic.BaseModel):
    day: dt.date


def select(columns):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute(f"select {columns}").fetchone()


SALES = pd.DataFrame({"city": ["Ulm", "Ulm"], "year": [2024, 2025], "n": [1, 2]})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([float("nan"), float("-inf"), 1.0, True], [None, None, 1.0, True]),
        ([2**64 - 1, 2**64, -(2**63) - 1], [2**64 - 1, str(2**64), str(-(2**63) - 1)]),
        ("a\ud83d b \ud83d\ude00", "a\ufffd b \U0001f600"),
        ({1: "a", dt.date(2025, 2, 28): "b", Colour.RED: "c"}, {"1": "a", "2025-02-28": "b", "red": "c"}),
        (dt.datetime(2025, 2, 28, 9, 30, tzinfo=dt.timezone.utc), "2025-02-28T09:30:00+00:00"),
        ([dt.time(9, 30), dt.timedelta(minutes=1), -dt.timedelta(seconds=0.5)], ["09:30:00", "PT60S", "-PT0.5S"]),
        ([Decimal("19.99"), Decimal("12"), Decimal("NaN")], [19.99, 12, None]),
        ([Decimal("0.1234567890123456789"), Decimal("1E+999")], ["0.1234567890123456789", "1E+999"]),
        ([uuid.UUID(int=0), PurePosixPath("a/b")], ["00000000-0000-0000-0000-000000000000", "a/b"]),
        ([{10, 9}, (1,), {"a": 1}.keys(), b"hi"], [[9, 10], [1], ["a"], "data:;base64,aGk="]),
        ([Point(float("nan")), collections.namedtuple("Pair", "a b")(1, 2)], [{"x": None}, {"a": 1, "b": 2}]),
        (Order(day=dt.date(2025, 2, 28)), {"day": "2025-02-28"}),
        ([np.int64(3), np.float32(0.1), np.float64(0.5), np.float32("nan"), np.True_], [3, 0.1, 0.5, None, True]),
        ([np.array([[1, 2]]), np.array(3), np.array(["a"])], [[[1, 2]], 3, ["a"]]),
        (np.array(["2025-02-28T09", "NaT"], dtype="datetime64[ns]"), ["2025-02-28T09:00:00.000000000", None]),
        (np.timedelta64(90, "s"), "PT90S"),
        ([pd.NA, pd.NaT, pd.Timestamp("2025-02-28")], [None, None, "2025-02-28T00:00:00"]),
        ([pd.Series([1, 2]), pd.Series({"a": 1})], [[1, 2], {"a": 1}]),
        (pd.DataFrame({"n": [1]}, index=pd.Index(["a"], name="sku")), [{"sku": "a", "n": 1}]),
        (pd.DataFrame({"n": [1, 2]}).tail(1), [{"n": 2}]),
        ([pl.DataFrame({"n": [1]}), pl.Series([1]), pa.table({"n": [1]})], [[{"n": 1}], [1], [{"n": 1}]]),
        (pa.array([1, None]), [1, None]),
        ([select("7 as id, 'a' as sku"), select("7 as id, 7 as id")], [{"id": 7, "sku": "a"}, {"id": 7}]),
        (email.message_from_string("To: Ann\n\n"), {"To": "Ann"}),
        (np.array([(1, 0.5)], dtype=[("n", "i4"), ("share", "f4")]), [{"n": 1, "share": 0.5}]),
        (SALES[["n"]].to_records(index=False), [{"n": 1}, {"n": 2}]),
        (np.ma.array([1, 2], mask=[False, True]), [1, None]),
        ([np.timedelta64(1, "ns"), pd.Timedelta(-1500, "ns")], ["PT0.000000001S", "-PT0.0000015S"]),
        ([pd.Period("2025-02"), pd.Interval(0, 5)], ["2025-02", "(0, 5]"]),
        (pd.Series([1, 2], index=range(2024, 2026)), {"2024": 1, "2025": 2}),
        (pd.Series([0, 0, 1], name="n").value_counts(), {"0": 2, "1": 1}),
        (pd.Series([1, 2], index=["a", "a"]), [{"index": "a", "value": 1}, {"index": "a", "value": 2}]),
        (SALES.groupby(["city", "year"])["n"].sum(), SALES.to_dict("records")),
        (SALES.groupby("city")["city"].count().to_frame(), [{"index.city": "Ulm", "city": 2}]),
        (SALES.set_index(["city", "year"], drop=False)[["year", "n"]], SALES.to_dict("records")),
        (SALES.set_index("city", drop=False), SALES.to_dict("records")),
        ([pd.Series([0.1], dtype=kind) for kind in ("float32", "Float32", "float[pyarrow]")], [[0.1]] * 3),
        (pl.DataFrame({"x": [0.1, None]}, schema={"x": pl.Float32}), [{"x": 0.1}, {"x": None}]),
        (pa.table({"x": pa.array([0.1, 3.4028235e38], "float32")}), [{"x": 0.1}, {"x": 3.4028235e38}]),
    ],
)
def test_a_value_becomes_json(value, expected):
    # As text, in which 1, 1.0 and true differ.
    assert json.dumps(plain(value), allow_nan=False) == json.dumps(expected)


def test_what_json_cannot_hold_is_named():
    with pytest.raises(TypeError, match="`object`"):
        plain({"a": object()})


@pytest.mark.parametrize(
    "value",
    [
        {7: "a", "7": "b"},
        select('1 as "7", 2 as "7"'),
        pd.Series([1, 2], index=[7, "7"]),
        pd.DataFrame([[1, 2]], columns=[7, "7"]),
        pd.DataFrame([[1, 2]], columns=[7, 7]),
        pa.table([[1], [2]], names=["7", "7"]),
    ],
)
def test_two_values_of_one_name_are_refused(value):
    with pytest.raises(ValueError, match="two .* named `7`"):
        plain(value)


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        plain(loop)


def test_an_image_is_known_by_its_content():
    assert image_of(PNG) == PNG
    assert image_of(PIL.Image.new("RGB", (2, 2))).startswith(b"\x89PNG")
    assert image_of(PIL.Image.new("CMYK", (2, 2))).startswith(b"\xff\xd8")
    assert image_of(Figure(figsize=(1, 1))).startswith(b"\x89PNG")
    assert image_of(b"%PDF") is None
