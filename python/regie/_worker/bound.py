"""What a function's parameters are bound to. Regie decides which of those values are secrets."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from .values import is_a, whole_text

MAX_LAYERS = 50
# A larger collection is data, and no set of options such as `headers`.
MAX_OPTIONS = 64
MAX_DEPTH = 2
# Together they keep the declaration well within one line of the protocol.
MAX_TEXTS = 200
MAX_TEXT_CHARS = 8000


def layers(function: Any) -> Iterator[Any]:
    """The function, and each one beneath its decorators and its `partial`s."""
    for _ in range(MAX_LAYERS):
        yield function
        function = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
        if function is None:
            return


def bound_keywords(function: Any) -> list[str]:
    """What a `partial` has set, such as a key, is not the model's to see or to change."""
    return [name for layer in layers(function) if isinstance(layer, functools.partial) for name in layer.keywords]


def bound_texts(function: Any, schema: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each text that a `partial` has set or that is a default, with the name of its parameter."""
    values = [pair for partial in _partials(function) for pair in _arguments(partial)]
    for name, parameter in schema["properties"].items():
        # A choice among listed values is no credential.
        if "default" in parameter and "enum" not in parameter:
            values.append((name, parameter["default"]))
    texts = (text for name, value in values for text in _texts(name, value, MAX_DEPTH))
    return list(itertools.islice(texts, MAX_TEXTS))


def _partials(function: Any) -> list[functools.partial[Any]]:
    """A decorator that does not use `functools.wraps` has what it wraps only in its closure."""
    found = list(layers(function))
    for layer in itertools.islice(found, MAX_LAYERS):  # The list grows as it is walked.
        for cell in (layer.__closure__ or ()) if inspect.isfunction(layer) else ():
            with contextlib.suppress(ValueError):  # The variable may still be unset.
                inner = cell.cell_contents
                is_function = inspect.isfunction(inner) or isinstance(inner, functools.partial)
                if is_function and not any(inner is known for known in found):
                    found.extend(layers(inner))
    return [layer for layer in found if isinstance(layer, functools.partial)]


def _arguments(partial: functools.partial[Any]) -> list[tuple[str, Any]]:
    names: list[str] = []
    with contextlib.suppress(TypeError, ValueError):  # Some built-in functions have no signature.
        names = list(inspect.signature(partial.func).parameters)
    return [*zip(names, partial.args, strict=False), *partial.keywords.items()]


def _texts(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if is_a(value, "pydantic", "SecretStr", "SecretBytes"):
        name, value = "secret", value.get_secret_value()
    if isinstance(value, (str, bytes)):
        if len(value) <= MAX_TEXT_CHARS:
            yield whole_text(name), whole_text(value) if isinstance(value, str) else value.decode(errors="replace")
    elif isinstance(value, (dict, list, tuple)) and depth > 0 and len(value) <= MAX_OPTIONS:
        pairs = value.items() if isinstance(value, dict) else [(name, item) for item in value]
        for inner_name, item in pairs:
            yield from _texts(str(inner_name), item, depth - 1)
