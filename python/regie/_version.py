"""Tells one state of a function's code from another."""

import contextlib
import functools
import hashlib
import linecache
import marshal
from collections.abc import Iterator
from typing import Any

from ._worker.bound import layers


def version_of(function: Any) -> str:
    """Changes with the file or notebook cell that defines the function, and with the constants that it is bound to."""
    digest = hashlib.sha256()
    for layer in layers(function):
        if code := getattr(layer, "__code__", None) or getattr(type(layer).__call__, "__code__", None):
            # The file may have been edited since it was imported. Later formats of `marshal` vary between processes.
            digest.update(marshal.dumps((code, linecache.getlines(code.co_filename)), 2))
        constants = [value for value in _bound_values(layer) if type(value) in (str, bool, int, float)]
        digest.update(marshal.dumps(constants, 2))
    return digest.hexdigest()


def _bound_values(layer: Any) -> Iterator[Any]:
    if isinstance(layer, functools.partial):
        yield from (*layer.args, *layer.keywords.values())
    yield from getattr(layer, "__defaults__", None) or ()
    yield from (getattr(layer, "__kwdefaults__", None) or {}).values()
    for cell in getattr(layer, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The variable may still be unset.
            yield cell.cell_contents
