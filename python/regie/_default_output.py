"""Where the results go when `regie.run` is given no `output`."""

import contextlib
import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ._errors import JobError
from ._worker.values import plain

FOLDER = Path(".regie")
# Short, so that an interrupt is noticed.
LOCK_POLL_SECONDS = 0.2
LATER_REPEAT = re.compile(r"#(?!1$)\d+$")


class Identity(NamedTuple):
    """What tells a job from another, and the options that need a store of their own."""

    job: Any
    agent: Any
    model: Any
    repeat: Any
    store: Any


@contextlib.contextmanager
def reserve(own: Identity, whole: Identity, task_file: Path, rows_digest: str | None) -> Iterator[Path]:
    """Gives the output of a job, and keeps other calls away from it meanwhile.

    Args:
        own: What names the output.
        whole: The same with the judges, which earlier releases named it after.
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
        yield _output_for_file(own, whole, os.path.abspath(task_file))
        return
    shared = _shared_output(own)
    with _turn(shared.with_suffix(".turn")):
        earlier = _earlier_outputs(own, rows_digest, _earlier_outputs(whole, rows_digest, []))
        if earlier and _has_store(shared):
            earlier.append(shared)
        if len(earlier) > 1:
            given = set(task_file.read_bytes().splitlines(keepends=True))
            earlier.sort(key=lambda output: -len(given.intersection(_rows_of(output))))
        yield earlier[0] if earlier else shared


def _output_for_file(own: Identity, whole: Identity, task_file: str) -> Path:
    """One from an earlier release is noted, so that it is still found once the judges have changed."""
    output = _output(own, task_file)
    note = output.with_suffix(".earlier")
    noted = [FOLDER / name for name in note.read_text().split()] if note.exists() else []
    found = next(filter(_has_store, [_output(whole, task_file), *noted]), output)
    if found != output and [found] != noted:
        note.write_text(f"{found.name}\n")
    return found


def _shared_output(identity: Identity) -> Path:
    return FOLDER / f"job-{_output(identity, None).name}"


def _has_store(output: Path) -> bool:
    return Path(f"{output}.db").exists()


def _output(identity: Identity, rows: str | None) -> Path:
    job, *options = identity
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


def _earlier_outputs(identity: Identity, rows_digest: str, known: list[Path]) -> list[Path]:
    """The job's outputs from earlier releases, which had one for each set of rows and named it after them.

    They are listed in a file, since their rows change once they are used again.
    """
    listing = _shared_output(identity).with_suffix(".earlier")
    if listing.exists():
        names = listing.read_text().split()
    else:
        outputs = sorted(FOLDER.glob("?" * 16 + ".jsonl"), key=lambda output: -output.stat().st_mtime)
        names = [output.name for output in outputs if output == _output(identity, _digest(_rows_of(output)))]
    # A run that stopped has only some of its rows in its output, so it is known only by the rows that are given.
    outputs = [*known, _output(identity, rows_digest), *(FOLDER / name for name in names)]
    found = list(filter(_has_store, dict.fromkeys(outputs)))
    listing.write_text("".join(f"{output.name}\n" for output in found))
    return found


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
