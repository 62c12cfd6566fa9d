"""A worker: a process that imports one function and answers Regie's calls to it.

Regie runs `python -c START` in the job's folder, as the leader of a process group, with its three streams piped.
START is `src/tool/python/start.py`. Each message is a line of JSON in UTF-8. Whatever else the worker or its children
write goes to standard error, and they read an empty standard input.

Regie first sends the files of this folder, by their names without `.py`, and then waits:

    {"function": "shop.py:lookup", "sources": {"main": "...", "channel": "...", ...}}

The worker sends one of these. After the second it exits.

    {"description": "...", "schema": {...}, "async": false, "bound": [["api_key", "..."]]}
    {"error": "ModuleNotFoundError: No module named 'x'", "traceback": "Traceback ..."}

`bound` has the texts that parameters are bound to, and is left out if there are none. Regie hides the secrets among
them.

Then Regie sends calls, each with a whole number as its id. `traceparent` may be null or left out.

    {"id": 7, "arguments": {...}, "task": "row-1", "idempotency_key": "...", "traceparent": "00-..."}

Each call gets exactly one reply, whose line has at most 8 MiB:

    {"id": 7, "data": ...}          any JSON; text is a string, and is not to be parsed again
    {"id": 7, "image": "..."}       a PNG, JPEG, GIF or WebP file in standard Base64
    {"id": 7, "error": "...", "traceback": "...", "transient": false, "unknown": false}

`error` is for the model. `traceback` is for a person, and may be empty. `transient` marks a timeout or a failed
connection, which is a sign that the tool is down. `unknown` adds that the call may have had its effect. `unsent`
says that no connection was made, and is "refused" or "host". `status` and `retry_after` come from an HTTP response.

A worker that is not async answers one call at a time, in order, and the only way to end a call is to kill it. An async
one takes any number, and replies in any order. It also takes this, which it ignores for a call that has ended:

    {"cancel": 7}

The cancelled call still gets its reply, with `"unbegun": true` if the function was never called. If none comes soon,
the function is blocking the event loop. For a call with `"announce": true`, an async worker sends this just before it
calls the function, so that Regie knows which calls a crash has not touched:

    {"began": 7}

At the end of standard input the worker exits. A second later its process group is killed, so it ends even if it is
busy.
"""

import io
import os
import sys
import threading

from . import lifeline
from .async_calls import AsyncCalls
from .channel import Channel
from .failures import failure
from .function import Function
from .loader import load


def main(target: str) -> None:
    incoming, outgoing = _take_streams()
    lifeline.watch(incoming, outgoing)
    # The descriptors stay open to the end, so that Regie does not take the worker for gone while it flushes its files.
    _serve(target, Channel(os.fdopen(incoming, "rb", closefd=False), os.fdopen(outgoing, "wb", closefd=False)))


def _take_streams() -> tuple[int, int]:
    """Moves the protocol to descriptors that no child inherits, and that `printf` does not write to."""
    incoming, outgoing = os.dup(0), os.dup(1)
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    return incoming, outgoing


def _serve(target: str, channel: Channel) -> None:
    try:
        function = Function(load(target))
        declaration = function.declaration()
    except BaseException as error:
        failed = failure(error)
        channel.send({"error": failed["error"], "traceback": failed["traceback"]})
        sys.exit(1)
    channel.send(declaration)
    if function.is_async:
        _serve_async(function, channel)
        return
    for message in channel:
        if "cancel" not in message:
            channel.send(function.answer(message))


def _serve_async(function: Function, channel: Channel) -> None:
    calls = AsyncCalls(channel)
    reader = threading.Thread(target=_read_calls, args=(function, channel, calls), daemon=True)
    reader.start()
    calls.run()
    # A thread that is alive at exit keeps the function's module from being freed, and its files from being flushed.
    reader.join()


def _read_calls(function: Function, channel: Channel, calls: AsyncCalls) -> None:
    try:
        for message in channel:
            if "cancel" in message:
                calls.cancel(message["cancel"])
            else:
                calls.start(function, message)
    finally:
        calls.stop()
