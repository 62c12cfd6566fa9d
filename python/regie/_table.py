"""Results as columns, named as in a CSV of them."""

import json
from typing import Any

Line = dict[str, Any]


def columns(lines: list[Line]) -> dict[str, list[Any]]:
    """The input's columns and then the result's. An input column whose name is taken becomes `input.NAME`."""
    inputs = _columns(
        [line["input"] if isinstance(line["input"], dict) else {"input": line["input"]} for line in lines]
    )
    results = {"id": [line["id"] for line in lines], "status": [line["status"] for line in lines]}
    results["output"] = [line["output"] for line in lines]
    results.update(_parts(lines, "output", "output."))
    results.update(_parts(lines, "scores", "scores."))
    for part in ("kind", "message"):
        results[f"error_{part}"] = [(line["error"] or {}).get(part) for line in lines]
    results.update(_parts(lines, "usage", ""))
    for name, values in _columns(lines).items():
        if name not in ("input", "scores", "error", "usage"):
            results[name] = values

    # The row's own id keeps its type, so that a join with the input works. Under `repeat` the two differ.
    if "id" in inputs and [str(value) for value in inputs["id"]] == results["id"]:
        del results["id"]
    table = {f"input.{name}" if name in results else name: values for name, values in inputs.items()}
    return {**table, **results}


def typed_columns(lines: list[Line]) -> dict[str, list[Any]]:
    """For a table with one type to a column. One of mixed types becomes text, where polars would drop values."""
    table = columns(lines)
    for name, values in table.items():
        if not _has_one_type(values):
            table[name] = [value if value is None or isinstance(value, str) else _json(value) for value in values]
    return table


def _has_one_type(values: list[Any]) -> bool:
    present = [value for value in values if value is not None]
    kinds = {type(value) for value in present}
    if kinds == {list}:
        return _has_one_type([item for value in present for item in value])
    if kinds == {dict}:
        return all(_has_one_type(field) for field in _columns(present).values())
    if kinds == {int}:
        return all(value < 2**63 for value in present)
    if kinds == {int, float}:
        return all(float(value) == value for value in present)
    return len(kinds) <= 1


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parts(lines: list[Line], field: str, prefix: str) -> dict[str, list[Any]]:
    parts = _columns([line[field] if isinstance(line.get(field), dict) else {} for line in lines])
    return {prefix + name: values for name, values in parts.items()}


def _columns(rows: list[Line]) -> dict[str, list[Any]]:
    names = {name: None for row in rows for name in row}
    return {name: [row.get(name) for row in rows] for name in names}
