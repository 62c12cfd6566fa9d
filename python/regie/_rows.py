"""Writes rows that are in memory to a task file, so that they are checked whole before anything is spent."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._errors import JobError
from ._worker.values import is_a, plain, table_rows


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


def index_of(rows: Any) -> Any:
    """A copy of the index, if the rows are a pandas frame or series."""
    return rows.index.copy() if is_a(rows, "pandas", "DataFrame", "Series") else None


def _each(rows: Any) -> Iterable[Any]:
    if isinstance(rows, Mapping):
        raise JobError("the rows are one dict; give a list of dicts, a table or a path")
    try:
        of_table = table_rows(rows)
    except ValueError as error:
        raise JobError(f"the rows: {error}") from None
    return rows if of_table is None else of_table
