"""How much of a JSON value a schema describes. A pydantic model drops the keys that it does not know."""

import dataclasses
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]
JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
ALL_JSON_TYPES = {**JSON_TYPES, list: "array", dict: "object"}


@dataclasses.dataclass
class Coverage:
    # The keys that the schema has a place for, at any depth. Each comes with the `id` of the object that has it.
    keys: set[tuple[int, str]]
    # How many values are of another type than the schema's, and would be converted or refused.
    mismatches: int

    def rank(self) -> tuple[int, int]:
        """Lower is better."""
        return -len(self.keys), self.mismatches


class Coverages:
    """Measures one value against several schemas."""

    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = definitions
        # Without it, a union that contains itself would take exponential time.
        self._known: dict[tuple[int, int], Coverage] = {}

    def of(self, schema: Schema | bool, value: Any) -> Coverage:
        key = id(schema), id(value)
        if key not in self._known:
            self._known[key] = self._measure(schema if isinstance(schema, dict) else {}, value)
        return self._known[key]

    def _measure(self, schema: Schema, value: Any) -> Coverage:
        if "$ref" in schema:
            return self.of(self._definitions.get(schema["$ref"].rpartition("/")[2], True), value)
        if members := schema.get("anyOf") or schema.get("oneOf"):
            return min((self.of(member, value) for member in members), key=Coverage.rank)
        kind = ALL_JSON_TYPES[type(value)]
        if schema.get("type", kind) != kind:
            return Coverage(set(), 1)
        coverage = Coverage(set(), 0)
        for key, item_schema, item in _items(schema, value):
            within = self.of(item_schema, item)
            coverage.keys |= within.keys if key is None else {(id(value), key), *within.keys}
            coverage.mismatches += within.mismatches
        return coverage


def _items(schema: Schema, value: Any) -> Iterator[tuple[str | None, Schema | bool, Any]]:
    """The key, if it has one, and the schema of each item that has a place."""
    if isinstance(value, dict):
        others = schema.get("additionalProperties", "properties" not in schema)
        for key, item in value.items():
            if (item_schema := schema.get("properties", {}).get(key, others)) is not False:
                yield key, item_schema, item
    elif isinstance(value, list):
        first = schema.get("prefixItems", [])
        for position, item in enumerate(value):
            yield None, first[position] if position < len(first) else schema.get("items", True), item
