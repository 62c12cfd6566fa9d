"""From the caller's `tools` and `scores` to functions that Regie can call."""

import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._errors import JobError
from ._worker.channel import Message
from ._worker.function import Function

Tools = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
Scores = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any] | str | Mapping[str, Any]]

NAME = re.compile(r"[A-Za-z0-9_-]{1,58}")
# The fields of a result line that a score's function can ask for by name.
RESULT_FIELDS = (
    *("id", "status", "output", "error", "input", "model"),
    *("turns", "tool_calls", "tool_errors", "usage", "cost_usd", "duration_ms"),
)


class Functions:
    """`tools` and `scores` are the parts of the first message that `_host.py` describes."""

    def __init__(self, tools: Tools, scores: Scores) -> None:
        self.by_name: dict[str, Function] = {}
        self.tools: dict[str, Message] = {}
        self.scores: dict[str, Any] = {}
        for name, tool in _named(tools, "tool").items():
            function = _function(tool, f"tool `{name}`")
            self._add(name, function, {**function.declaration(), "offered": True})
        for name, score in _named(scores, "score").items():
            if isinstance(score, str):
                self.scores[name] = {"value": score}
            elif isinstance(score, Mapping):
                self.scores[name] = dict(score)
            else:
                self._add_score(name, score)

    def _add(self, name: str, function: Function, declaration: Message) -> None:
        if name in self.by_name:
            raise JobError(f"tool `{name}` has the name that a score's function needs")
        self.by_name[name] = function
        self.tools[name] = {key: declaration[key] for key in declaration if key != "async"}

    def _add_score(self, name: str, score: Callable[..., Any]) -> None:
        function = _function(score, f"score `{name}`")
        tool = f"score_{name}"
        self._add(tool, function, {"description": f"The score {name}.", "schema": {"type": "object"}, "offered": False})
        # Regie asks a score's tool again only if its arguments change. It cannot see whether the function has, or a
        # variable that it reads, so each run has a question of its own.
        arguments = {"run": uuid.uuid4().hex, "parameters": _score_parameters(function)}
        self.scores[name] = {"tool": tool, "arguments": arguments}

    def prepare(self, call: Message) -> tuple[Function, Message]:
        """The function that a call is for, and the call with that function's own arguments."""
        if not self.tools[call["tool"]]["offered"]:
            call = {**call, "arguments": call["arguments"]["parameters"]}
        return self.by_name[call["tool"]], call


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


def _function(function: Any, what: str) -> Function:
    try:
        return Function(function)
    except (TypeError, ValueError, NameError) as error:
        raise JobError(f"{what}: {error}") from None


def _score_parameters(function: Function) -> dict[str, Any]:
    """A template for each parameter: a field of the result, a column of the row, or the whole result."""
    required = function.schema["required"]
    if len(required) == 1 and required[0] not in RESULT_FIELDS:
        return {required[0]: {field: f"{{{{ {field} }}}}" for field in RESULT_FIELDS}}
    templates = {}
    for name in function.schema["properties"]:
        if name in RESULT_FIELDS:
            templates[name] = f"{{{{ {name} }}}}"
        elif name in required:
            templates[name] = f'{{{{ input["{name}"] }}}}'
    return templates
