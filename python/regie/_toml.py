"""Writes a job that is given as a dict. The standard library writes no TOML."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ._errors import JobError
from ._worker.values import plain

BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
# As in `[agents.NAME]`. Each key then has a line of its own, for an error to show.
TABLE_DEPTH = 2


def dumps(job: Mapping[str, Any]) -> str:
    """TOML has no null, so a key whose value is `None` is left out."""
    try:
        return "\n".join(_table(plain(job), [])) + "\n"
    except (TypeError, ValueError) as error:
        raise JobError(f"the job: {error}") from None


def items(values: list[Any], subject: str) -> str:
    """What stands between the brackets of an array."""
    try:
        return _value(plain(values))[1:-1]
    except (TypeError, ValueError) as error:
        raise JobError(f"{subject}: {error}") from None


def _table(table: dict[str, Any], path: list[str]) -> list[str]:
    lines = [f"[{'.'.join(path)}]"] if path else []
    below = []
    for key, value in table.items():
        if isinstance(value, dict) and len(path) < TABLE_DEPTH:
            below += _table(value, [*path, _key(key)])
        elif value is not None:
            lines.append(f"{_key(key)} = {_value(value)}")
    return lines + below


def _key(key: str) -> str:
    return key if BARE_KEY.fullmatch(key) else _value(key)


def _value(value: Any) -> str:
    if value is None:
        raise ValueError("a list cannot hold `None`")
    if isinstance(value, list):
        return "[" + ", ".join(_value(item) for item in value) + "]"
    if isinstance(value, dict):
        pairs = [f"{_key(key)} = {_value(item)}" for key, item in value.items() if item is not None]
        return "{ " + ", ".join(pairs) + " }"
    # JSON's strings, numbers and booleans are TOML's, but that TOML takes no bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
