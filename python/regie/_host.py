"""Runs `regie run --hosted`, for which this process is the host.

The host talks over Regie's standard input and output, in the protocol of an async worker (see `_worker/main.py`). It
speaks first, with one line that is laid over the job:

    {"tools": {NAME: {"description": "...", "schema": {...}, "bound": [...], "offered": true, "version": "..."}},
     "scores": {NAME: TABLE},
     "python": "...", "folder": null, "rows_folder": null, "copy": null, "row_list": null, "follow_rows": false}

- `tools` are the host's functions. Each replaces the kind of a `[tools.NAME]` and keeps its other keys. If one is
  `offered` and the job does not use it, the job's agent gets it. The others serve scores, and no pattern matches them.
  A score whose tool has a new `version` is computed again.
- `scores` have the keys of `[scores.NAME]`, and replace those of the same name.
- `python` is the default for `[job] python`.
- `folder` stands in for the job file's folder, and `rows_folder` for the task file's.
- `copy` is a JSON Lines file that also gets the results, as the run ends.
- `row_list` is a JSON Lines file that Regie writes before the run. Its first line names the answer's fields and the
  scores, as `{"output": [...], "scores": [...]}`. Each row then has a line, `{"tasks": [ID], "input": {...}}`, whose
  `input` is null if the row has an id of its own. Beside it, with the suffix `.columns`, a JSON object says what each
  column holds: `has_empty_text`, `has_whole_floats` such as "18.0", `has_midnights`, and `has_others` but null.
- `follow_rows` matches stored tasks to the rows by their content, and shows only the results of these rows.

Regie then sends calls, each with its function's name as `tool`, and cancellations. A cancelled call's reply may come
late or never. A few times a second it also sends:

    {"progress": {"done": 12, "total": 100, "text": "12 of 100 done, ..."}}

The end of Regie's standard input stops the run as SIGHUP does.
"""

import collections
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass

from ._binary import find
from ._calls import Calls
from ._display import Display
from ._errors import Error
from ._functions import Functions
from ._worker.channel import Channel, Message

# Enough for a summary, or an error with a traceback.
KEPT_LINES = 400
SHOW_EVERY_SECONDS = 0.2
# Regie leaves at once on a second signal. This is for one that cannot.
LEAVE_SECONDS = 5


@dataclass(frozen=True)
class Ending:
    status: int
    # The end of standard error.
    said: str


def host(arguments: list[str], overlay: Message, functions: Functions, display: Display) -> Ending:
    """The first interrupt lets what is in flight finish, and the second does not. Either is raised in the end."""
    run = Run(_spawn(arguments), display)
    try:
        run.serve(overlay, functions)
        return run.wait()
    finally:
        run.leave()


class Run:
    """Threads read Regie's two streams. The caller's thread shows them, and takes the interrupts."""

    def __init__(self, process: subprocess.Popen[bytes], display: Display) -> None:
        assert process.stdin and process.stdout and process.stderr, "all three are pipes"
        self._process, self._stderr, self._display = process, process.stderr, display
        self._channel = Channel(process.stdout, process.stdin)
        self._progress: Message | None = None
        self._unshown: collections.deque[str] = collections.deque(maxlen=KEPT_LINES)
        self._said: collections.deque[str] = collections.deque(maxlen=KEPT_LINES)
        self._stderr_closed = threading.Event()

    def serve(self, overlay: Message, functions: Functions) -> None:
        calls = Calls(functions, self._channel)
        threading.Thread(target=self._read_messages, args=(overlay, calls), name="regie-calls", daemon=True).start()
        threading.Thread(target=self._read_stderr, name="regie-log", daemon=True).start()

    def wait(self) -> Ending:
        try:
            self._follow()
        except KeyboardInterrupt:
            self._interrupt()
            self._follow()
            raise
        return Ending(self._process.returncode, "".join(self._said))

    def _follow(self) -> None:
        closed = False
        while not closed:
            closed = self._stderr_closed.wait(SHOW_EVERY_SECONDS)
            if self._progress:
                self._display.progress(self._progress["done"], self._progress["total"], self._progress["text"])
                self._progress = None
            while self._unshown:
                self._display.say(self._unshown.popleft())
        self._process.wait()

    def _interrupt(self) -> None:
        if sys.platform == "win32":
            self._channel.close_outgoing()
        else:
            self._process.send_signal(signal.SIGINT)

    def leave(self) -> None:
        try:
            if self._process.poll() is None:
                self._process.terminate()
                self._process.wait(LEAVE_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._process.kill()
            self._process.wait()
            self._channel.close_outgoing()
            self._display.close()

    def _read_messages(self, overlay: Message, calls: Calls) -> None:
        try:
            self._channel.send(overlay)
            for message in self._channel:
                if "progress" in message:
                    self._progress = message["progress"]
                elif "cancel" in message:
                    calls.cancel(message["cancel"])
                else:
                    calls.start(message)
        finally:
            calls.stop()
            self._channel.close()

    def _read_stderr(self) -> None:
        with self._stderr:
            for line in self._stderr:
                text = line.decode(errors="replace")
                self._said.append(text)
                self._unshown.append(text)
        self._stderr_closed.set()


def _spawn(arguments: list[str]) -> subprocess.Popen[bytes]:
    # In a group of its own, or the terminal's interrupt and the one that is passed on would count as two.
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
    pipe = subprocess.PIPE
    command = [str(find()), "run", "--hosted", *arguments]
    try:
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, creationflags=flags
        )
    except OSError as error:
        raise Error(f"{command[0]} cannot be started: {error}") from error
