"""The rows of pandas, polars and Arrow tables, with every name and value. None of these packages is imported."""

import collections
import contextlib
import struct
from collections.abc import Iterable, Iterator
from typing import Any

Row = dict[Any, Any]

# A table is turned into Python's objects this many rows at a time.
CHUNK_ROWS = 10_000
FLOAT32 = struct.Struct("f")


def pandas_rows(frame: Any) -> Iterator[Row]:
    """The index is among the columns, unless it is unnamed integers, which only count rows."""
    _check_names(frame.columns)
    only_counts = list(frame.index.names) == [None] and frame.index.dtype.kind in "iu"
    return _records(frame if only_counts else _with_index(frame))


def series_value(series: Any) -> Any:
    """A list if the labels are only positions, a dict if they can be its keys, and otherwise a list of rows."""
    index = series.index
    if index.nlevels > 1 or not index.is_unique:
        return list(_records(_with_index(series.to_frame("value" if series.name is None else series.name))))
    values = [row["value"] for row in _records(series.to_frame("value"))]
    # pandas also makes a `RangeIndex` of labels that are evenly spaced, such as years.
    is_default = index.name is None and (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1)
    return values if is_default else dict(zip(index, values, strict=True))


def polars_rows(frame: Any) -> Iterator[Row]:
    narrow = [name for name, kind in frame.schema.items() if str(kind) == "Float32"]
    return _with_short_floats(frame.iter_rows(named=True), narrow)


def arrow_rows(table: Any) -> Iterator[Row]:
    _check_names(table.schema.names)
    chunks = (table.slice(start, CHUNK_ROWS) for start in range(0, table.num_rows, CHUNK_ROWS))
    narrow = [field.name for field in table.schema if field.type == "float32"]
    return _with_short_floats((row for chunk in chunks for row in chunk.to_pylist()), narrow)


def _check_names(names: Iterable[Any]) -> None:
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise ValueError(f"the table has two columns named `{name}`")


def _with_index(frame: Any) -> Any:
    """A level that repeats a column is left out. One that only has a column's name becomes `index.NAME`."""
    names, kept = list(frame.index.names), []
    for level, name in enumerate(names):
        if name is not None and name in frame.columns:
            if frame[name].equals(frame.index.get_level_values(level).to_series(index=frame.index)):
                continue
            names[level] = f"index.{name}"
        kept.append(level)
    if not kept:
        return frame
    index = frame.index.set_names(names).droplevel([level for level in range(len(names)) if level not in kept])
    return frame.set_axis(index).reset_index()


def _records(frame: Any) -> Iterator[Row]:
    chunks = (frame.iloc[start : start + CHUNK_ROWS] for start in range(0, len(frame), CHUNK_ROWS))
    narrow = [name for name, kind in frame.dtypes.items() if kind.kind == "f" and getattr(kind, "itemsize", 0) == 4]
    return _with_short_floats((row for chunk in chunks for row in chunk.to_dict("records")), narrow)


def _with_short_floats(rows: Iterable[Row], narrow: list[Any]) -> Iterator[Row]:
    """The libraries widen a 32-bit 0.1 to 0.10000000149, which is not what they print or write to a CSV."""
    for row in rows:
        for name in narrow:
            if isinstance(row[name], float):
                row[name] = _shortest(row[name])
        yield row


def _shortest(number: float) -> float:
    exact = FLOAT32.pack(number)
    # A 32-bit float holds any number of six digits, and needs at most nine.
    for digits in range(6, 10):
        short = float(f"{number:.{digits}g}")
        with contextlib.suppress(OverflowError):  # Rounding may pass the largest float.
            if FLOAT32.pack(short) == exact:
                return short
    return number
