"""Answers Regie's calls to the caller's functions, without ever holding up the thread that reads them."""

import contextvars
import threading

from ._functions import Functions
from ._worker.async_calls import AsyncCalls
from ._worker.channel import Channel, Message
from ._worker.failures import failure
from ._worker.function import Function

# Regie bounds the calls that it waits for, but a thread cannot be stopped and so outlasts a call that timed out.
MAX_THREADS = 1024


class Calls:
    """Each call of a plain function gets a thread. Async ones share a loop that is not the caller's."""

    def __init__(self, functions: Functions, channel: Channel) -> None:
        self._functions, self._channel = functions, channel
        # So that a function sees the caller's context variables, such as the precision of decimals.
        self._context = contextvars.copy_context()
        self._threads = threading.BoundedSemaphore(MAX_THREADS)
        self._async = AsyncCalls(channel)
        threading.Thread(target=self._async.run, name="regie-loop", daemon=True).start()

    def start(self, call: Message) -> None:
        function = self._functions.by_name[call["tool"]]
        if function.is_async:
            self._context.run(self._async.start, function, call)
        elif self._threads.acquire(blocking=False):
            # A daemon, so that a call that hangs does not keep the interpreter from exiting.
            threading.Thread(target=self._answer, args=(function, call), name="regie-call", daemon=True).start()
        else:
            self._channel.send({"id": call["id"], **failure(TimeoutError(f"{MAX_THREADS} calls are still running"))})

    def cancel(self, call_id: int) -> None:
        self._async.cancel(call_id)

    def stop(self) -> None:
        self._async.stop()

    def _answer(self, function: Function, call: Message) -> None:
        try:
            self._channel.send(self._context.copy().run(function.answer, call))
        finally:
            self._threads.release()
