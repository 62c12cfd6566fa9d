"""Lines of JSON over a pair of pipes."""

import contextlib
import json
import os
import threading
import weakref
from collections.abc import Iterator
from typing import IO, Any

Message = dict[str, Any]
MAX_LINE_BYTES = 8 << 20


class Channel:
    """One thread may read, and any may send."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._sending = threading.Lock()
        _channels.add(self)

    def __iter__(self) -> Iterator[Message]:
        """Ends with the pipe. Regie bounds what it sends."""
        for line in self._incoming:
            if line.endswith(b"\n"):
                yield json.loads(line)

    def send(self, message: Message) -> None:
        """Does nothing once the other side has gone, which the reader finds out."""
        line = _line(message)
        if len(line) > MAX_LINE_BYTES and "id" in message:
            error = f"the result is larger than {MAX_LINE_BYTES >> 20} MiB"
            line = _line({"id": message["id"], "error": error, "traceback": "", "transient": False})
        with self._sending, contextlib.suppress(OSError, ValueError):
            self._outgoing.write(line)
            self._outgoing.flush()

    def close_outgoing(self) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._outgoing.close()

    def close(self) -> None:
        """Only for the thread that reads."""
        self._incoming.close()
        self.close_outgoing()

    def _detach(self) -> None:
        null = os.open(os.devnull, os.O_RDWR)
        for pipe in (self._incoming, self._outgoing):
            if not pipe.closed:
                os.dup2(null, pipe.fileno(), inheritable=False)
        os.close(null)


def _line(message: Message) -> bytes:
    return json.dumps(message, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def _detach_all() -> None:
    """A forked child that kept the pipes open would hide the end of its parent from Regie."""
    for channel in _channels:
        channel._detach()


_channels: weakref.WeakSet[Channel] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_all)
