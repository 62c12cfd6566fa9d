"""Writes rows that are in memory to a task file, so that they are checked whole before anything is spent."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ._errors import JobError
from ._worker.values import is_a, plain, with_index

# A table is turned into Python's objects this many rows at a time.
CHUNK_ROWS = 10_000


def write(rows: Any, path: Path) -> str:
    """Returns a digest of what it wrote."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for number, row in enumerate(_each(rows), 1):
            try:
                line = json.dumps(plain(row), ensure_ascii=False).encode() + b"\n"
            except (TypeError, ValueError) as error:
                raise JobError(f"the rows, line {number}: {error}") from None
            file.write(line)
            digest.update(line)
    return digest.hexdigest()


def _each(rows: Any) -> Iterator[Any]:
    if is_a(rows, "pandas", "DataFrame"):
        yield from _of_pandas(rows)
    elif is_a(rows, "polars", "DataFrame", "LazyFrame"):
        yield from rows.lazy().collect().iter_rows(named=True)
    elif is_a(rows, "pyarrow", "Table"):
        for batch in rows.to_batches(CHUNK_ROWS):
            yield from batch.to_pylist()
    elif is_a(rows, "pyarrow", "RecordBatch"):
        yield from rows.to_pylist()
    elif isinstance(rows, Mapping):
        raise JobError("the rows are one dict; give a list of dicts, a table or a path")
    else:
        yield from rows


def _of_pandas(frame: Any) -> Iterator[Any]:
    try:
        frame = with_index(frame)
    except ValueError as error:
        raise JobError(f"the rows: {error}") from None
    for start in range(0, len(frame), CHUNK_ROWS):
        yield from frame.iloc[start : start + CHUNK_ROWS].to_dict("records")
