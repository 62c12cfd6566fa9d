"""From keyword arguments to the options of `regie run`."""

import datetime
import os
from collections.abc import Iterable, Mapping
from typing import Any


def flags(options: Mapping[str, Any]) -> list[str]:
    """Each value is joined to its option with `=`, so that none is taken for an option itself."""
    written = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            written.append(flag)
        elif value is not None and value is not False:
            written += [f"{flag}={text}" for text in _texts(name, value)]
    return written


def _texts(name: str, value: Any) -> list[str]:
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, datetime.timedelta):
        return [f"{round(value.total_seconds() * 1000)}ms"]
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [str(value)]
    return [",".join(value)] if name == "columns" else list(value)
