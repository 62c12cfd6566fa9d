"""A function as a tool: its declaration, and the reply to a call."""

import asyncio
import base64
import contextlib
import functools
import inspect
import socket
import traceback
from collections.abc import Callable
from typing import Any

from . import docstring
from .channel import Message
from .hints import NO_DEFAULT, Field, Hints
from .values import image_of, is_a, plain, whole_text

# Parameters that Regie fills, and the model does not see, with the field of the call for each.
CONTEXT = {"idempotency_key": "idempotency_key", "traceparent": "traceparent", "regie_task_id": "task"}
# By name, since those of requests, httpx and aiohttp do not derive from Python's own.
TRANSIENT = {"ConnectionError", "TimeoutError", "Timeout", "NetworkError", "TimeoutException", "ClientConnectionError"}
MAX_CAUSES = 10
MAX_MESSAGE_CHARS = 2000
MAX_TRACEBACK_CHARS = 16000
OWN_FOLDER = (lambda: None).__code__.co_filename.removesuffix("function.py")


class InvalidArguments(Exception):
    pass


class Function:
    """Raises `TypeError` if a parameter's hint is one that JSON cannot give."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        inner = _innermost(function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inner)
        self._parameters = inspect.signature(function).parameters
        self._context = [name for name in self._parameters if name in CONTEXT]
        self._bound = _bound_keywords(function)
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
        return {"description": whole_text(self.description), "schema": plain(self.schema), "async": self.is_async}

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


def failure(error: BaseException) -> Message:
    """The fields that tell of an exception. The traceback starts at the user's code."""
    if isinstance(error, InvalidArguments):
        return {"error": whole_text(str(error))[:MAX_MESSAGE_CHARS], "traceback": "", "transient": False}
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((OWN_FOLDER, "<frozen importlib")):
        frames = frames.tb_next
    message = type(error).__name__
    with contextlib.suppress(Exception):  # An exception's `__str__` may itself fail.
        if str(error):
            message += f": {error}"
    # urllib wraps the cause.
    kinds = type(error).__mro__ + type(getattr(error, "reason", None)).__mro__
    is_transient = any(kind.__name__ in TRANSIENT for kind in kinds)
    return {
        "error": whole_text(message)[:MAX_MESSAGE_CHARS],
        "traceback": whole_text("".join(traceback.format_exception(type(error), error, frames)))[-MAX_TRACEBACK_CHARS:],
        "transient": is_transient,
        "unknown": is_transient and not _never_connected(error),
    }


def _never_connected(error: BaseException) -> bool:
    """HTTP libraries raise errors of their own, with the system's among the causes."""
    cause: BaseException | None = error
    for _ in range(MAX_CAUSES):
        if cause is None or isinstance(cause, (ConnectionRefusedError, socket.gaierror)):
            return cause is not None
        cause = cause.__cause__ or cause.__context__
    return False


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
    if isinstance(function, functools.partial) and "__doc__" not in vars(function):
        return _docstring_of(function.func)
    text: str | None = function.__doc__
    return text or getattr(_innermost(function), "__doc__", None)


def _bound_keywords(function: Any) -> list[str]:
    """What a `partial` has set, such as a key, is not the model's to see or to change."""
    return list(function.keywords) if isinstance(function, functools.partial) else []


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
