"""The calls of async functions, on one event loop."""

import asyncio

from .channel import Channel, Message
from .failures import failure
from .function import Function


class AsyncCalls:
    """`start`, `cancel` and `stop` may come from any thread. Regie bounds the number of calls."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._loop = asyncio.new_event_loop()
        self._tasks: dict[int, asyncio.Task[Message]] = {}

    def run(self) -> None:
        """Serves in this thread until `stop`."""
        asyncio.set_event_loop(self._loop)
        self._loop.run_forever()
        if self._tasks:
            for task in self._tasks.values():
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(self._tasks.values(), timeout=1))
        self._loop.close()

    def start(self, function: Function, call: Message) -> None:
        self._loop.call_soon_threadsafe(self._start, function, call)

    def cancel(self, call_id: int) -> None:
        self._loop.call_soon_threadsafe(self._cancel, call_id)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _start(self, function: Function, call: Message) -> None:
        task = self._loop.create_task(self._answer(function, call))
        self._tasks[call["id"]] = task
        task.add_done_callback(lambda _: self._reply(call["id"]))

    async def _answer(self, function: Function, call: Message) -> Message:
        if call.get("announce"):
            self._channel.send({"began": call["id"]})
        return await function.answer_async(call)

    def _cancel(self, call_id: int) -> None:
        if call_id in self._tasks:
            self._tasks[call_id].cancel()

    def _reply(self, call_id: int) -> None:
        task = self._tasks.pop(call_id)
        if task.cancelled():  # Before its first step, so it could not answer for itself.
            self._channel.send({"id": call_id, "unbegun": True, **failure(asyncio.CancelledError())})
        else:
            self._channel.send(task.result())
