"""From the caller's `tools` and `scores` to functions that Regie can call."""

import functools
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from ._columns import Columns
from ._errors import JobError
from ._score import Score
from ._version import version_of
from ._worker.channel import Message
from ._worker.function import Function

Tools = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
Scores = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any] | str | Mapping[str, Any]]
F = TypeVar("F", bound=Function)

NAME = re.compile(r"[A-Za-z0-9_-]{1,58}")


class Functions:
    """`tools` and `scores` are the parts of the first message that `_host.py` describes."""

    def __init__(self, tools: Tools, scores: Scores, columns: Columns) -> None:
        self.by_name: dict[str, Function] = {}
        self.tools: dict[str, Message] = {}
        self.scores: dict[str, Any] = {}
        for name, tool in _named(tools, "tool").items():
            function = _function(Function, tool, f"tool `{name}`")
            self._add(name, function, {**function.declaration(), "offered": True, "version": version_of(tool)})
        for name, score in _named(scores, "score").items():
            if isinstance(score, str):
                self.scores[name] = {"value": score}
            elif isinstance(score, Mapping):
                self.scores[name] = dict(score)
            else:
                self._add_score(name, score, columns)

    def _add(self, name: str, function: Function, declaration: Message) -> None:
        if name in self.by_name:
            raise JobError(f"tool `{name}` has the name that a score's function needs")
        self.by_name[name] = function
        self.tools[name] = {key: declaration[key] for key in declaration if key != "async"}

    def _add_score(self, name: str, score: Callable[..., Any], columns: Columns) -> None:
        function = _function(functools.partial(Score, columns=columns), score, f"score `{name}`")
        tool = f"score_{name}"
        declaration = {"description": f"The score {name}.", "schema": {"type": "object"}, "offered": False}
        # A variable that the function reads may have changed too, so each run computes the score again.
        self._add(tool, function, {**declaration, "version": uuid.uuid4().hex})
        self.scores[name] = {"tool": tool, "arguments": function.templates()}


def _named(functions: Tools | Scores, what: str) -> dict[str, Any]:
    pairs: list[tuple[str, Any]]
    if isinstance(functions, Mapping):
        pairs = list(functions.items())
    elif callable(functions):
        raise JobError(f"`{what}s` takes a list of functions, or a dict of them by name")
    else:
        pairs = [(getattr(function, "__name__", repr(function)), function) for function in functions]
    named = {}
    for name, function in pairs:
        if not NAME.fullmatch(name):
            raise JobError(f'`{name}` cannot name a {what}; give it a name, as in `{what}s={{"NAME": function}}`')
        if name in named:
            raise JobError(f"two {what}s are named `{name}`")
        named[name] = function
    return named


def _function(kind: Callable[[Any], F], function: Any, what: str) -> F:
    try:
        return kind(function)
    except (TypeError, ValueError, NameError) as error:
        raise JobError(f"{what}: {error}") from None
