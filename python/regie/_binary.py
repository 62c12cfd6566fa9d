"""Finds the `regie` command, and asks it for JSON."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from ._errors import Error, JobError

NAME = "regie.exe" if sys.platform == "win32" else "regie"
REFUSED = 2


def find() -> Path:
    """`REGIE_BIN`, or the one that came with this package. One on `PATH` might be of another version."""
    if named := os.environ.get("REGIE_BIN"):
        if not os.path.isfile(named):
            raise Error(f"REGIE_BIN is {named}, which is not a file")
        return Path(named).absolute()
    try:
        installed = [Path(str(file.locate())) for file in importlib.metadata.files("regie") or [] if file.name == NAME]
    except importlib.metadata.PackageNotFoundError:
        installed = []
    # `pip install --target` records a place that it then moves the file from.
    for path in [*installed, Path(__file__).parents[1] / "bin" / NAME]:
        if path.is_file():
            return path.resolve()
    raise Error("the `regie` command was not installed with this package; install the wheel, or set REGIE_BIN")


def ask(*arguments: str | Path, given: Any = None) -> dict[str, Any]:
    """`given` goes to its standard input, as JSON."""
    try:
        done = subprocess.run([find(), *arguments], input=json.dumps(given).encode(), capture_output=True)
    except OSError as error:
        raise Error(f"{find()} cannot be started: {error}") from error
    if done.returncode != 0:
        raise failure(done.returncode, done.stderr.decode(errors="replace"))
    answer: dict[str, Any] = json.loads(done.stdout)
    return answer


def failure(status: int, said: str) -> Error:
    """`said` is the end of standard error, where warnings may come before the error."""
    if status != REFUSED:
        return Error(f"Regie ended with status {status}\n{said}".strip())
    _, found, message = f"\n{said}".partition("\nerror: ")
    return JobError((message if found else said).strip())
