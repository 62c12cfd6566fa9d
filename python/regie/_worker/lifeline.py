"""Ends the worker when Regie has gone, whatever the worker is doing."""

import os
import sys
import time

# For an idle worker to leave by itself, which flushes its files and runs its `atexit` functions.
GRACE_SECONDS = 1
LOOK_EVERY_SECONDS = 0.25

if sys.platform == "win32":
    import _winapi
    import msvcrt
    import threading

    def watch(incoming: int, outgoing: int) -> None:
        threading.Thread(target=_exit_on_hangup, args=(msvcrt.get_osfhandle(incoming),), daemon=True).start()

    def _exit_on_hangup(handle: int) -> None:
        try:
            while True:
                _winapi.PeekNamedPipe(handle, 0)
                time.sleep(LOOK_EVERY_SECONDS)
        except OSError:
            time.sleep(GRACE_SECONDS)
            os._exit(1)

else:
    import select
    import signal

    def watch(incoming: int, outgoing: int) -> None:
        """Forks a watcher. A thread would not do, since C code that holds the interpreter's lock stops all threads."""
        worker = os.getpid()
        if os.fork() != 0:
            return
        try:
            # Regie learns of a crash when these close.
            for descriptor in (outgoing, 1, 2):
                os.close(descriptor)
            _wait_for_hangup(incoming)
            time.sleep(GRACE_SECONDS)
            if os.getpgrp() == worker:
                os.killpg(worker, signal.SIGKILL)
            elif os.getppid() == worker:
                os.kill(worker, signal.SIGKILL)
        finally:
            os._exit(0)

    def _wait_for_hangup(pipe: int) -> None:
        poll = select.poll()
        poll.register(pipe, select.POLLHUP)
        # Asked anew now and then, since macOS may stop watching a pipe that has had data.
        while not poll.poll(LOOK_EVERY_SECONDS * 1000):
            pass
