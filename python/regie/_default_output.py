"""Where the results go when `regie.run` is given no `output`."""

import contextlib
import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._errors import JobError
from ._worker.values import plain

FOLDER = Path(".regie")
# Short, so that an interrupt is noticed.
LOCK_POLL_SECONDS = 0.2
LATER_REPEAT = re.compile(r"#(?!1$)\d+$")


@contextlib.contextmanager
def reserve(job: Any, options: list[Any], task_file: Path, rows_digest: str | None) -> Iterator[Path]:
    """Gives the output of a job, and keeps other calls away from it meanwhile.

    Args:
        job: What tells this job from another.
        options: The options that need a store of their own.
        task_file: The rows.
        rows_digest: Set if the rows came from memory. All such rows share their job's output.
    """
    try:
        FOLDER.mkdir(exist_ok=True)
        # A store holds the rows and the answers, which do not belong in a repository.
        (FOLDER / ".gitignore").write_text("*\n")
    except OSError as error:
        raise JobError(f"{FOLDER.absolute()} cannot be written ({error.strerror}); name an `output`") from None
    if rows_digest is None:
        yield _output(job, os.path.abspath(task_file), options)
        return
    shared = _output(job, None, options)
    shared = shared.with_name(f"job-{shared.name}")
    with _turn(shared.with_suffix(".turn")):
        earlier = _earlier_outputs(shared, job, options, rows_digest)
        if len(earlier) > 1:
            given = set(task_file.read_bytes().splitlines(keepends=True))
            earlier.sort(key=lambda output: -len(given.intersection(_rows_of(output))))
        yield earlier[0] if earlier else shared


def _output(job: Any, rows: str | None, options: list[Any]) -> Path:
    digest = hashlib.sha256(json.dumps(plain([job, rows, *options]), sort_keys=True).encode()).hexdigest()
    return FOLDER / f"{digest[:16]}.jsonl"


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Waits for the job's other calls, in any thread or process. SQLite is the one portable lock that Python has."""
    with contextlib.closing(sqlite3.connect(path, timeout=LOCK_POLL_SECONDS, isolation_level=None)) as lock:
        while True:
            try:
                lock.execute("BEGIN EXCLUSIVE")
                break
            except sqlite3.Error as error:
                if "locked" not in str(error):
                    raise JobError(f"{path.absolute()} cannot be used ({error}); name an `output`") from None
        yield


def _earlier_outputs(shared: Path, job: Any, options: list[Any], rows_digest: str) -> list[Path]:
    """The job's outputs from earlier releases, which had one for each set of rows and named it after them.

    They are listed in a file, since their rows change once they are used again.
    """
    listing = shared.with_suffix(".earlier")
    if listing.exists():
        names = listing.read_text().split()
    else:
        outputs = sorted(FOLDER.glob("?" * 16 + ".jsonl"), key=lambda output: -output.stat().st_mtime)
        names = [output.name for output in outputs if output == _output(job, _digest(_rows_of(output)), options)]
    # A run that stopped has only some of its rows in its output, so it is known only by the rows that are given.
    exact = _output(job, rows_digest, options).name
    found = [FOLDER / name for name in dict.fromkeys([exact, *names]) if (FOLDER / f"{name}.db").exists()]
    listing.write_text("".join(f"{output.name}\n" for output in found))
    return [*found, shared] if found and Path(f"{shared}.db").exists() else found


def _rows_of(output: Path) -> Iterator[bytes]:
    """The rows of an output's results, as a task file has them. A damaged output gives those before the damage."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError), output.open("rb") as file:
        for line in file:
            result = json.loads(line)
            is_later_repeat = str(result["input"].get("id")) != result["id"] and LATER_REPEAT.search(result["id"])
            if not is_later_repeat:
                yield json.dumps(result["input"], ensure_ascii=False).encode() + b"\n"


def _digest(lines: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(line)
    return digest.hexdigest()
