"""What a run leaves."""

from __future__ import annotations

import contextlib
import glob
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from . import _table
from ._binary import ask
from ._errors import Error
from ._options import flags
from ._placement import Placement

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

    Run: TypeAlias = "Results | str | os.PathLike[str]"


class Results(Sequence[dict[str, Any]]):
    """The result line of each ended task, as a dict, in the order of the rows.

    Attributes:
        finished: Whether every task has ended. If not, repeat the call to resume.
        output: The file that has the results.
        store: The store, for commands such as `regie view`.
    """

    __module__ = "regie"

    def __init__(
        self, placement: Placement, index: Any, finished: bool, output: Path | None, store: Path | None
    ) -> None:
        self._placement, self._lines, self._index = placement, placement.lines, index
        self.finished, self.output, self.store = finished, output, store
        self._digest = None if store is None else _digest_of(store)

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
        """The rows' columns and the results', with `output.NAME` and `scores.NAME` for their parts.

        The index is that of the frame that was passed in, or else each row's position from 0.
        """
        import pandas

        places = self._pandas_places()
        lines = [None if number is None else self[number] for _, number in places]
        positions = [position for position, _ in places]
        index = pandas.Index(positions, dtype="int64") if self._index is None else self._index.take(positions)
        table: dict[str, Any] = {}
        for name, values in _table.columns(lines, self._placement.parts, in_index=index.names).items():
            # Left to itself, pandas makes floats of integers once one is missing or a float, and loses digits.
            kinds = {type(value) for value in values}
            if kinds == {int, type(None)} and _table.has_one_type(values):
                table[name] = pandas.array(values)
            else:
                table[name] = values if _table.has_one_type(values) else pandas.Series(values, dtype=object)
        return pandas.DataFrame(table).set_axis(index)

    def _pandas_places(self) -> list[tuple[int, int | None]]:
        """For each row of the table, the position of its label and the number of its result."""
        places: list[tuple[int, int | None]] = [(row, number) for number, row in enumerate(self._placement.rows)]
        if self._index is None:
            others = range(len(places), len(self))
            return places + list(enumerate(others, self._placement.row_count))
        if self._index.is_unique:
            return places
        # pandas would give one row's answer to every row with its label, unless the two indexes are equal.
        unanswered = set(range(len(self._index))).difference(self._placement.rows)
        return sorted(places + [(row, None) for row in unanswered], key=lambda place: place[0])

    def to_polars(self) -> polars.DataFrame:
        """The columns of `to_pandas`. One of mixed types is text."""
        import polars

        table = _table.typed_columns(list(self), self._placement.parts)
        # By rows, since a series takes its type from its first value alone.
        rows = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
        return polars.DataFrame(rows, schema=list(table), infer_schema_length=None)

    def to_arrow(self) -> pyarrow.Table:
        """The columns of `to_pandas`. One of mixed types is text."""
        import pyarrow

        return pyarrow.table(_table.typed_columns(list(self), self._placement.parts))

    def report(self, by: str | None = None) -> dict[str, Any]:
        """What `regie report --json` now says of the store. It is refused if a later run has changed the results.

        Args:
            by: A field of the rows, for each of whose values `groups` has the scores.
        """
        return ask("report", "--json", *flags({"by": by}), self._store())

    def compare(self, other: Run | None = None, *more: Run, by: str | None = None) -> dict[str, Any]:
        """What `regie compare --json` says, with these results as the baseline.

        Args:
            other: Results, or the path of a store. Without it, the variants of these results are compared.
            more: Further ones.
            by: As for `report`.
        """
        others = [run for run in (other, *more) if run is not None]
        stores = [run._store() if isinstance(run, Results) else Path(run).absolute() for run in others]
        return ask("compare", "--json", *flags({"by": by}), self._store(), *stores)

    def _store(self) -> Path:
        """The file that has these very results. `fresh` may have set it aside since."""
        if self.store is None:
            raise Error("this run kept no store")
        set_aside = self.store.parent.glob(f"{glob.escape(self.store.name)}*.bak")
        for store in [self.store, *sorted(set_aside, key=os.path.getmtime, reverse=True)]:
            if self._digest is not None and _digest_of(store) == self._digest:
                return store
        # Regie's own message, if the store is missing or damaged.
        ask("host-query", "digest", self.store)
        raise Error(f"a later run has changed the results in {self.store}; to keep both, give each run an `output`")


def _digest_of(store: Path) -> str | None:
    """`None` if the store cannot be read, which must not cost the caller the results."""
    with contextlib.suppress(Error):
        return str(ask("host-query", "digest", store)["digest"])
    return None
