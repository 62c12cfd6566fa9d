"""A function as a score, and the arguments that it gets from a result."""

import contextlib
import datetime
import decimal
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from ._columns import Columns
from ._worker.channel import Message
from ._worker.function import Function
from ._worker.shapes import SCALARS, Shape

# The fields of a result line that a score's function can ask for by name.
RESULT_FIELDS = (
    *("id", "status", "output", "error", "input", "model"),
    *("turns", "tool_calls", "tool_errors", "usage", "cost_usd", "answer_cost_usd", "duration_ms"),
)
# As expressions read text that is compared with a number or a boolean.
NUMBER = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+|(?=\.\d))(\.\d*)?([eE][+-]?\d{1,3})?", re.ASCII)
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
ABSENT = object()


class Score(Function):
    """Gives each parameter a field of the result, a column of the row, or the whole result."""

    def __init__(self, function: Callable[..., Any], columns: Columns) -> None:
        super().__init__(function)
        self._columns = columns
        self._names: list[str] = list(self.schema["properties"])
        self._required: list[str] = self.schema["required"]
        self._takes_others = None in self._arguments.fields
        is_lone = len(self._required) == 1 and self._required[0] not in RESULT_FIELDS
        self._lone = self._required[0] if is_lone else None

    def templates(self) -> dict[str, Any]:
        """The arguments of the score's tool. The store keeps them, so they have the whole row only if it is needed."""
        fields = [name for name in RESULT_FIELDS if name in self._names or self._lone or self._takes_others]
        cells = {name: f'input["{name}"]' for name in self._names if name not in RESULT_FIELDS}
        # Regie finds each column, and refuses one that no row has unless it has a default here.
        optional = [name for name in cells if name not in self._required or name == self._lone]
        return {
            "result": {name: _filled(name) for name in fields},
            "columns": {
                name: _filled(f"{cell} | default(none)" if name in optional else cell) for name, cell in cells.items()
            },
            "absent": {name: _filled(f"{cells[name]} is undefined") for name in optional},
        }

    def _start(self, call: Message) -> Any:
        return super()._start({**call, "arguments": self._choose(call["arguments"])})

    def _choose(self, filled: dict[str, Any]) -> dict[str, Any]:
        """The function's arguments, given what the templates came to."""
        result = filled["result"]
        cells = {name: cell for name, cell in filled["columns"].items() if not filled["absent"].get(name)}
        arguments = {}
        for name in self._names:
            if name in RESULT_FIELDS:
                value = result[name]
            elif name == self._lone and (name == "result" or not (name in cells or self._columns.has(name))):
                value = result
            else:
                value = cells.get(name, ABSENT)
            if value is not ABSENT and (value := self._fit(name, value)) is not ABSENT:
                arguments[name] = value
        if self._takes_others:
            others = {name: value for name, value in (result["input"] | result).items() if name not in self._parameters}
            return others | arguments
        return arguments

    def _fit(self, name: str, value: Any) -> Any:
        """The value as the parameter's type, since a CSV has only text. One that does not fit stays as it is."""
        parameter, shape = self._parameters[name], self._arguments.fields[name]
        if parameter.annotation is parameter.empty and type(parameter.default) in (bool, int, float):
            # The default stands in for a hint. Otherwise the text "false" would count as true.
            shape = SCALARS[bool if isinstance(parameter.default, bool) else float]
            if type(parameter.default) is int and isinstance(value, float) and value.is_integer():
                value = int(value)
        has_type = bool(shape.schema.keys() - {"default", "description"})
        if value in (None, "") and has_type and name not in RESULT_FIELDS:
            # A CSV cannot tell null from empty text, so a parameter gets the same for both.
            if _fits(shape, None):
                return None
            return "" if name in self._required else ABSENT
        meant = self._columns.meant(name, value) if has_type and name not in RESULT_FIELDS else value
        readings = itertools.chain(_readings(meant), [value])
        return next((reading for reading in readings if _fits(shape, reading)), value)


def _filled(expression: str) -> str:
    return f"{{{{ {expression} }}}}"


def _fits(shape: Shape, value: Any) -> bool:
    try:
        shape.convert(value)
    except (TypeError, ValueError):
        return False
    return True


def _readings(value: Any) -> Iterator[Any]:
    """The value, and then what another format would have in its place."""
    yield value
    if isinstance(value, str):
        yield from _readings_of_text(value.strip())
    elif isinstance(value, bool):
        yield str(value)
    elif type(value) in (int, float):
        # pandas makes floats of a column of integers that has gaps.
        text = str(int(value) if value == int(value) and abs(value) < 2**53 else value)
        yield text
        if text in BOOLEANS:
            yield BOOLEANS[text]


def _readings_of_text(text: str) -> Iterator[Any]:
    if NUMBER.fullmatch(text):
        number = decimal.Decimal(text.replace(",", ""))
        if number == int(number):
            yield int(number)
        # A `Decimal` takes the text with every digit, and a `float` only the number.
        yield str(number)
        yield float(number)
        text = text.removesuffix(".0")
    if text.lower() in BOOLEANS:
        yield BOOLEANS[text.lower()]
    if text.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            yield json.loads(text)
    # pandas has no dates, only times at midnight.
    with contextlib.suppress(ValueError):
        moment = datetime.datetime.fromisoformat(text)
        if moment.timetz() == datetime.time():
            yield moment.date().isoformat()
