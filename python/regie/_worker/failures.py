"""An exception as the fields of a reply: its message, its traceback, and what it says about the tool's service."""

import contextlib
import socket
import traceback
from typing import Any

from .channel import Message
from .values import whole_text

# By name, since those of requests, httpx and aiohttp do not derive from Python's own.
TRANSIENT = {
    "ConnectionError",
    "TimeoutError",
    "Timeout",  # requests
    "NetworkError",  # httpx
    "TimeoutException",
    "ClientConnectionError",  # aiohttp
    "APIConnectionError",  # openai, anthropic
}
# A request may have arrived, and its answer did not, or not whole. A name that others use too has its package.
LOST_ANSWER = {
    "builtins.TimeoutError",
    "ConnectionResetError",
    "ConnectionAbortedError",
    "BrokenPipeError",
    "SSLEOFError",
    "IncompleteRead",  # http.client, urllib3
    "BadStatusLine",
    "ContentTooShortError",  # urllib
    "IncompleteReadError",  # asyncio, botocore
    "RemoteProtocolError",  # httpx, httpcore, h11
    "urllib3.ProtocolError",
    "ChunkedEncodingError",  # requests
    "ClientPayloadError",  # aiohttp
    "ServerDisconnectedError",
    "aiohttp.HttpProcessingError",
    "ConnectionClosedError",  # botocore, websockets
    "ResponseStreamingError",
    "ServiceResponseError",  # azure
    "SMTPServerDisconnected",
}
# Where libraries keep the status of a response. Each step of a path is an attribute or a key.
STATUS_PATHS = (
    "status_code",  # openai, anthropic, azure
    "status",  # urllib, aiohttp
    "response.status_code",  # requests, httpx
    "response.status",
    "response.ResponseMetadata.HTTPStatusCode",  # botocore
    "resp.status",  # googleapiclient
    "http_status",  # stripe
    "code",  # google.api_core, tornado
)
HEADER_PATHS = ("headers", "response.headers", "response.ResponseMetadata.HTTPHeaders")
MAX_CAUSES = 20
# Far more than Regie keeps. It hides secrets before it cuts, and would not recognise one that was cut here.
MAX_MESSAGE_CHARS = 64_000
MAX_TRACEBACK_CHARS = 128_000
OWN_FOLDER = (lambda: None).__code__.co_filename.removesuffix("failures.py")


class InvalidArguments(Exception):
    pass


def failure(error: BaseException) -> Message:
    """The traceback starts at the user's code."""
    if isinstance(error, InvalidArguments):
        return {"error": whole_text(str(error))[:MAX_MESSAGE_CHARS], "traceback": "", "transient": False}
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((OWN_FOLDER, "<frozen importlib")):
        frames = frames.tb_next
    message = type(error).__name__
    with contextlib.suppress(Exception):  # An exception's `__str__` may itself fail.
        if str(error):
            message += f": {error}"
    return {
        "error": whole_text(message)[:MAX_MESSAGE_CHARS],
        "traceback": whole_text("".join(traceback.format_exception(type(error), error, frames)))[-MAX_TRACEBACK_CHARS:],
        **_symptoms(error),
    }


def _symptoms(error: BaseException) -> Message:
    """The outermost exception that tells of the service decides. `raise ... from None` disowns those beneath it."""
    causes = _causes(error, with_suppressed=True)
    # The function may have tried again after a request whose answer was lost.
    lost_an_answer = any(_is_among(cause, LOST_ANSWER) for cause in causes)
    for cause in _causes(error, with_suppressed=False):
        if status := _status(cause):
            wait = _retry_after(cause)
            return {"transient": False, "unknown": lost_an_answer, "status": status, "retry_after": wait}
        if isinstance(cause, socket.gaierror) or _is_among(cause, TRANSIENT | LOST_ANSWER):
            unsent = None if lost_an_answer else _why_unsent(causes)
            return {"transient": True, "unknown": unsent is None, "unsent": unsent}
    return {"transient": False, "unknown": False}


def _is_among(error: BaseException, names: set[str]) -> bool:
    return any(
        kind.__name__ in names or f"{str(kind.__module__).partition('.')[0]}.{kind.__name__}" in names
        for kind in type(error).__mro__
    )


def _causes(error: BaseException, with_suppressed: bool) -> list[BaseException]:
    """`error` and the exceptions that led to it, outermost first."""
    causes = [error]
    for cause in causes:  # The list grows as it is walked.
        context = cause.__context__ if with_suppressed or not cause.__suppress_context__ else None
        members = _at(cause, "exceptions")
        # urllib keeps the system's error as `reason`.
        for inner in (cause.__cause__, _at(cause, "reason"), *(members if isinstance(members, tuple) else ()), context):
            is_new = not any(inner is known for known in causes)
            if isinstance(inner, BaseException) and is_new and len(causes) < MAX_CAUSES:
                causes.append(inner)
    return causes


def _why_unsent(causes: list[BaseException]) -> str | None:
    if any(isinstance(cause, ConnectionRefusedError) for cause in causes):
        return "refused"
    return "host" if any(isinstance(cause, socket.gaierror) for cause in causes) else None


def _status(error: BaseException) -> int | None:
    # aiohttp makes up the status 400 for an answer that it cannot read.
    origins = [error] if error.__cause__ is None else [error, error.__cause__]
    if any(_is_among(cause, {"aiohttp.HttpProcessingError"}) for cause in origins):
        return None
    found = () if isinstance(error, SystemExit) else (_at(error, path) for path in STATUS_PATHS)
    return next((int(status) for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _retry_after(error: BaseException) -> str | None:
    for path in HEADER_PATHS:
        with contextlib.suppress(Exception):
            if wait := _at(error, path).get("retry-after"):
                return whole_text(str(wait))
    return None


def _at(value: Any, path: str) -> Any:
    """`None` if a step is missing, or is a property that fails."""
    try:
        for step in path.split("."):
            value = value[step] if isinstance(value, dict) else getattr(value, step)
    except Exception:
        return None
    return value
