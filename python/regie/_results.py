"""What a run leaves."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from . import _table
from ._binary import ask
from ._errors import Error

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow


class Results(Sequence[dict[str, Any]]):
    """The result line of each ended task, as a dict, in the order of the rows.

    Attributes:
        finished: Whether every task has ended. If not, the same call goes on.
        output: The file that has the results.
        store: The store, for commands such as `regie view`.
    """

    __module__ = "regie"

    def __init__(self, lines: Path, finished: bool, output: Path | None, store: Path | None) -> None:
        # Read now, since the next run rewrites the file. As text, they take a fraction of the memory.
        self._lines = lines.read_bytes().splitlines()
        self.finished, self.output, self.store = finished, output, store

    def __len__(self) -> int:
        return len(self._lines)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [json.loads(line) for line in self._lines[index]]
        return json.loads(self._lines[index])

    def __repr__(self) -> str:
        failed = sum(line["status"] != "completed" for line in self)
        left = "" if self.finished else ", with work left"
        return f"<regie.Results: {len(self) - failed:,} completed, {failed:,} failed{left}>"

    def to_pandas(self) -> pandas.DataFrame:
        """The rows' columns and the results', with `output.NAME` and `scores.NAME` for their parts."""
        import pandas

        table: dict[str, Any] = {}
        for name, values in _table.columns(list(self)).items():
            # Left to itself, pandas makes floats of integers once one is missing, and loses digits.
            has_gaps = {type(value) for value in values} == {int, type(None)}
            table[name] = pandas.array(values) if has_gaps else values
        return pandas.DataFrame(table)

    def to_polars(self) -> polars.DataFrame:
        """The columns of `to_pandas`. One of mixed types is text."""
        import polars

        table = _table.typed_columns(list(self))
        # By rows, since a series takes its type from its first value alone.
        rows = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
        return polars.DataFrame(rows, schema=list(table), infer_schema_length=None)

    def to_arrow(self) -> pyarrow.Table:
        """The columns of `to_pandas`. One of mixed types is text."""
        import pyarrow

        return pyarrow.table(_table.typed_columns(list(self)))

    def report(self) -> dict[str, Any]:
        """What `regie report --json` now says of the store."""
        return ask("report", self._store())

    def compare(self, other: Results | str | os.PathLike[str]) -> dict[str, Any]:
        """What `regie compare --json` says, with these results as `a`. `other` may be the path of a store."""
        return ask("compare", self._store(), other._store() if isinstance(other, Results) else Path(other).absolute())

    def _store(self) -> Path:
        if self.store is None:
            raise Error("this run kept no store")
        return self.store
