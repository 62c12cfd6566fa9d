"""A schema together with the conversion of what fits it, for each kind of type that is not a class with fields."""

import dataclasses
import datetime
import decimal
import pathlib
import re
import uuid
from collections.abc import Callable
from typing import Any

from .coverage import JSON_TYPES, Coverages, Schema
from .values import plain


@dataclasses.dataclass(frozen=True)
class Shape:
    """`convert` raises `TypeError` or `ValueError` for JSON that does not fit, which is how a union chooses."""

    schema: Schema
    convert: Callable[[Any], Any]
    # Of an object, by name. `None` names the shape of any other field.
    fields: dict[str | None, "Shape"] = dataclasses.field(default_factory=dict)


def expect(value: Any, kind: type, what: str) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {what}")
    return value


def _primitive(kind: type) -> Shape:
    def convert(value: Any) -> Any:
        if kind is float and type(value) is int:
            return float(value)
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        return expect(value, kind, f"the type {JSON_TYPES[kind]}")

    return Shape({"type": JSON_TYPES[kind]}, convert)


def choice(members: list[Any]) -> Shape:
    written = [plain(member) for member in members]

    def convert(value: Any) -> Any:
        for member, each in zip(members, written, strict=True):
            if each == value and isinstance(each, bool) == isinstance(value, bool):
                return member
        raise ValueError(f"expected one of {written}")

    kinds = {JSON_TYPES.get(type(each)) for each in written}
    if len(kinds) == 1 and None not in kinds:
        return Shape({"type": kinds.pop(), "enum": written}, convert)
    return Shape({"enum": written}, convert)


def union(members: list[Shape], definitions: dict[str, Schema]) -> Shape:
    """Takes the member that changes a value least, and none that would drop a key which another member knows."""

    def convert(value: Any) -> Any:
        coverages = Coverages(definitions)
        measured = [(coverages.of(member.schema, value), member) for member in members]
        known = set().union(*(coverage.keys for coverage, _ in measured))
        errors = []
        for coverage, member in sorted(measured, key=lambda pair: pair[0].rank()):
            if dropped := known - coverage.keys:
                errors.append(f"`{min(key for _, key in dropped)}` is not expected")
                continue
            try:
                return member.convert(value)
            except (TypeError, ValueError) as error:
                errors.append(str(error))
        raise ValueError(", or ".join(errors))

    return Shape(_any_of(members), convert)


def _any_of(members: list[Shape]) -> Schema:
    schemas: list[Schema] = []
    for member in members:
        if member.schema not in schemas:
            schemas.append(member.schema)
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def array(item: Shape, build: Callable[[Any], Any]) -> Shape:
    return Shape(
        {"type": "array", "items": item.schema},
        lambda value: build(item.convert(each) for each in expect(value, list, "a list")),
    )


def fixed_tuple(shapes: list[Shape]) -> Shape:
    def convert(value: Any) -> tuple[Any, ...]:
        if len(expect(value, list, "a list")) != len(shapes):
            raise ValueError(f"expected {len(shapes)} items")
        return tuple(shape.convert(item) for shape, item in zip(shapes, value, strict=True))

    schema: Schema = {"type": "array", "minItems": len(shapes), "maxItems": len(shapes)}
    if any(shape.schema != shapes[0].schema for shape in shapes):
        schema["prefixItems"] = [shape.schema for shape in shapes]
    # Some providers refuse an array without `items`.
    schema["items"] = _any_of(shapes)
    return Shape(schema, convert)


def _text(json_format: str | None, parse: Callable[[str], Any]) -> Shape:
    schema = {"type": "string", "format": json_format} if json_format else {"type": "string"}
    return Shape(schema, lambda value: parse(expect(value, str, "the type string")))


def _iso(text: str) -> str:
    """Python 3.10 reads no `Z`, and a fraction of a second only with three or six digits."""
    text = re.sub(r"\.(\d+)", lambda fraction: "." + fraction[1][:6].ljust(6, "0"), text)
    return re.sub("[Zz]$", "+00:00", text)


def _decimal(value: Any) -> decimal.Decimal:
    try:
        return decimal.Decimal(str(value))
    except decimal.InvalidOperation:
        raise ValueError("expected a decimal number") from None


SCALARS: dict[type, Shape] = {
    **{kind: _primitive(kind) for kind in JSON_TYPES},
    datetime.date: _text("date", datetime.date.fromisoformat),
    datetime.datetime: _text("date-time", lambda text: datetime.datetime.fromisoformat(_iso(text))),
    datetime.time: _text("time", lambda text: datetime.time.fromisoformat(_iso(text))),
    uuid.UUID: _text("uuid", uuid.UUID),
    pathlib.Path: _text(None, pathlib.Path),
    decimal.Decimal: Shape({"anyOf": [{"type": "number"}, {"type": "string"}]}, _decimal),
}
