"""A function as a tool: its declaration, and the reply to a call."""

import asyncio
import base64
import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from . import docstring
from .bound import bound_keywords, bound_texts, layers
from .channel import Message
from .failures import InvalidArguments, failure
from .hints import NO_DEFAULT, Field, Hints
from .values import image_of, is_a, plain, whole_text

# Parameters that Regie fills, and the model does not see, with the field of the call for each.
CONTEXT = {"idempotency_key": "idempotency_key", "traceparent": "traceparent", "regie_task_id": "task"}


class Function:
    """Raises `TypeError` if a parameter's hint is one that JSON cannot give."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        inner = _innermost(function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inner)
        self._parameters = inspect.signature(function).parameters
        self._context = [name for name in self._parameters if name in CONTEXT]
        self._bound = bound_keywords(function)
        self.description, descriptions = docstring.parse(_docstring_of(function))

        hints = Hints(_visible_names(inner))
        fields: list[Field] = []
        others = None
        for name, parameter in self._parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                others = hints.of(hints.resolve(_hint(parameter)))
            elif parameter.kind is not parameter.VAR_POSITIONAL and name not in self._context + self._bound:
                fields.append(_field(parameter))
        self._arguments = hints.record(fields, descriptions, others)
        self.schema = dict(self._arguments.schema)
        if hints.definitions:
            self.schema["$defs"] = hints.definitions

    def declaration(self) -> Message:
        declared = {"description": whole_text(self.description), "schema": plain(self.schema), "async": self.is_async}
        texts = bound_texts(self._function, self.schema)
        return {**declared, "bound": texts} if texts else declared

    def answer(self, call: Message) -> Message:
        try:
            result = self._start(call)
            # A lambda or a decorator may hide that the function is async.
            return _success(call, asyncio.run(result) if inspect.iscoroutine(result) else result)
        except BaseException as error:  # Even `sys.exit()` fails this call alone.
            return {"id": call["id"], **failure(error)}

    async def answer_async(self, call: Message) -> Message:
        try:
            result = self._start(call)
            return _success(call, await result if inspect.isawaitable(result) else result)
        except BaseException as error:  # A cancelled call gets its reply too.
            return {"id": call["id"], **failure(error)}

    def _start(self, call: Message) -> Any:
        try:
            keywords = self._arguments.convert(call["arguments"])
        except (TypeError, ValueError) as error:
            raise InvalidArguments(f"invalid arguments: {error}") from None
        for name in self._bound:
            keywords.pop(name, None)
        for name in self._context:
            keywords[name] = call.get(CONTEXT[name])
        positional = []
        for name, parameter in self._parameters.items():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(keywords.pop(name, parameter.default))
        return self._function(*positional, **keywords)


def _success(call: Message, result: Any) -> Message:
    image = image_of(result)
    if image is not None:
        return {"id": call["id"], "image": base64.b64encode(image).decode()}
    return {"id": call["id"], "data": plain(result)}


def _innermost(function: Any) -> Any:
    """The plain function behind decorators, `partial` and an object's `__call__`."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _innermost(function.func)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return _innermost(function.__call__)


def _docstring_of(function: Any) -> str | None:
    # A `partial` has the docstring of its class, and a decorator copies that.
    described = next((layer for layer in layers(function) if layer.__doc__ != functools.partial.__doc__), function)
    text: str | None = described.__doc__
    return text or getattr(_innermost(function), "__doc__", None)


def _field(parameter: inspect.Parameter) -> Field:
    name, default = parameter.name, parameter.default
    if is_a(default, "pydantic", "FieldInfo"):
        raise TypeError(f"`{name}`: write `Annotated[TYPE, Field(...)]`, and not `Field(...)` as its default")
    return Field(name, _hint(parameter), default is NO_DEFAULT, default)


def _hint(parameter: inspect.Parameter) -> Any:
    return Any if parameter.annotation is NO_DEFAULT else parameter.annotation


def _visible_names(function: Any) -> dict[str, Any]:
    names = dict(getattr(function, "__globals__", {}))
    if inspect.isfunction(function):
        with contextlib.suppress(ValueError):  # A variable of the closure may still be unset.
            names.update(inspect.getclosurevars(function).nonlocals)
    return names
