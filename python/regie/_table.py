"""Results as columns, named as in a CSV of them."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

Line = dict[str, Any]
# The names that the job declares for the parts of `output` and `scores`.
Parts = Mapping[str, list[str]]


def columns(lines: Sequence[Line | None], parts: Parts, in_index: Collection[Any] = ()) -> dict[str, list[Any]]:
    """The input's columns and then the result's. An input column whose name is taken becomes `input.NAME`.

    Args:
        lines: `None` gives an empty row.
        parts: Each has a column even if no line has it.
        in_index: The input's columns to leave out, since the table's index has them.
    """
    filled = [line or {} for line in lines]
    inputs = _columns([_input_of(line) for line in filled])
    results = {name: [line.get(name) for line in filled] for name in ("id", "status", "output")}
    for field in ("output", "scores"):
        results.update(_parts(filled, field, f"{field}.", parts[field]))
    results.update(_parts(filled, "error", "error_", ["kind", "message"]))
    results.update(_parts(filled, "usage", "", []))
    for name, values in _columns(filled).items():
        if name not in ("input", "scores", "error", "usage"):
            results[name] = values

    # The row's own id keeps its type, so that a join with the input works. Under `repeat` the two differ.
    if "id" in inputs and [None if value is None else str(value) for value in inputs["id"]] == results["id"]:
        del results["id"]
    table: dict[str, list[Any]] = {}
    for name, values in inputs.items():
        if name in results:
            while name in results or name in inputs or name in table:
                name = f"input.{name}"
        elif name in in_index:
            continue
        table[name] = values
    return {**table, **results}


def typed_columns(lines: list[Line], parts: Parts) -> dict[str, list[Any]]:
    """For a table with one type to a column. One of mixed types becomes text, where polars would drop values."""
    table = columns(lines, parts)
    for name, values in table.items():
        if not has_one_type(values):
            table[name] = [value if value is None or isinstance(value, str) else _json(value) for value in values]
    return table


def has_one_type(values: list[Any]) -> bool:
    present = [value for value in values if value is not None]
    kinds = {type(value) for value in present}
    if kinds == {list}:
        return has_one_type([item for value in present for item in value])
    if kinds == {dict}:
        return all(has_one_type(field) for field in _columns(present).values())
    if kinds == {int}:
        return all(value < 2**63 for value in present)
    if kinds == {int, float}:
        return all(float(value) == value for value in present)
    return len(kinds) <= 1


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _input_of(line: Line) -> Line:
    fields = line.get("input", {})
    return fields if isinstance(fields, dict) else {"input": fields}


def _parts(lines: list[Line], field: str, prefix: str, declared: list[str]) -> dict[str, list[Any]]:
    parts = _columns([line[field] if isinstance(line.get(field), dict) else {} for line in lines], declared)
    return {prefix + name: values for name, values in parts.items()}


def _columns(rows: list[Line], first: Sequence[str] = ()) -> dict[str, list[Any]]:
    names = dict.fromkeys(first) | {name: None for row in rows for name in row}
    return {name: [row.get(name) for row in rows] for name in names}
