"""What a score needs to know of a whole column."""

import functools
import json
from pathlib import Path
from typing import Any


class Columns:
    """Reads the summary that `_host.py` describes. Regie writes it before it calls any score."""

    def __init__(self, summary: Path) -> None:
        self._summary = summary

    @functools.cached_property
    def _by_key(self) -> dict[str, dict[str, dict[str, bool]]]:
        by_key: dict[str, dict[str, dict[str, bool]]] = {}
        for name, column in json.loads(self._summary.read_bytes()).items():
            by_key.setdefault(_key(name), {})[name] = column
        return by_key

    def has(self, name: str) -> bool:
        """Whether any row has it, in any spelling."""
        return bool(_key(name)) and _key(name) in self._by_key

    def meant(self, name: str, cell: Any) -> Any:
        """The integer or the date that a cell stands for, if its whole column shows that. Otherwise the cell."""
        if not isinstance(cell, str) or not cell.endswith("0") or not self.has(name):
            return cell
        alike = self._by_key[_key(name)]
        columns = [alike[name]] if name in alike else alike.values()
        holds = {kind for column in columns for kind, is_held in column.items() if is_held}
        # pandas makes floats of a column of integers that has gaps, and has no dates, only times at midnight.
        if holds == {"has_whole_floats", "has_empty_text"}:
            return int(cell.removesuffix(".0"))
        if holds - {"has_empty_text"} == {"has_midnights"}:
            return cell.partition("T")[0]
        return cell


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
