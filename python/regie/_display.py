"""Shows a run: a bar in a notebook or a terminal, and elsewhere a plain line now and then."""

import html
import shutil
import sys
import time
from typing import Any

LINE_EVERY_SECONDS = 10
BAR_WIDTH = 20


class Display:
    """Shows nothing."""

    def progress(self, done: int, total: int | None, text: str) -> None:
        pass

    def say(self, line: str) -> None:
        pass

    def close(self) -> None:
        pass


class Lines(Display):
    def __init__(self) -> None:
        self._last_line = time.monotonic()
        self._is_refused = False

    def progress(self, done: int, total: int | None, text: str) -> None:
        if time.monotonic() - self._last_line >= LINE_EVERY_SECONDS:
            self._last_line = time.monotonic()
            self._write(text + "\n")

    def say(self, line: str) -> None:
        # Regie's last words, which the exception will have.
        self._is_refused = self._is_refused or line.startswith("error: ")
        if not self._is_refused:
            self._write(line)

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)


class Terminal(Lines):
    def __init__(self) -> None:
        super().__init__()
        self._drawn = 0

    def progress(self, done: int, total: int | None, text: str) -> None:
        filled = BAR_WIDTH * min(done, total) // total if total else 0
        # A line that wraps cannot be drawn over.
        line = f"[{'#' * filled:-<{BAR_WIDTH}}] {text}"[: shutil.get_terminal_size().columns - 1]
        self._write("\r" + line.ljust(self._drawn))
        self._drawn = len(line)

    def say(self, line: str) -> None:
        self.close()
        super().say(line)

    def close(self) -> None:
        if self._drawn:
            self._write("\r" + " " * self._drawn + "\r")
            self._drawn = 0


class Notebook(Lines):
    def __init__(self, display: Any) -> None:
        super().__init__()
        self._display = display
        self._handle: Any = None

    def progress(self, done: int, total: int | None, text: str) -> None:
        amount = f' value="{done}" max="{total}"' if total else ""
        bundle = {"text/html": f"<progress{amount}></progress> {html.escape(text)}", "text/plain": text}
        if self._handle is None:
            self._handle = self._display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)

    def _write(self, text: str) -> None:
        # A notebook shows standard error as if something had gone wrong.
        print(text, end="", flush=True)


def for_caller() -> Display:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return Notebook(ipython.display.display)
    return Terminal() if sys.stderr and sys.stderr.isatty() else Lines()
