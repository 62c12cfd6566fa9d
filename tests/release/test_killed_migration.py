"""A migration from format 1 that is killed loses nothing."""

import hashlib
import json
import random
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import pytest
import zstandard

from binary import PATIENCE_S
from guard import BINARY, ROOT

FIXTURE = ROOT / "tests/fixtures/store-v1-interrupted.db"
# The migration rewrites each result. Each is first padded, which leaves it a page of its own. So the pages are more
# than SQLite's cache holds, and reach the log long before the commit.
FAILED_COPIES = 4000
# Of each other task: one that completed, one that is parked, and two that were cut off.
OTHER_COPIES = 100
GROW = f"""
CREATE TEMP TABLE copies AS
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT {FAILED_COPIES - 1})
    SELECT n, key AS original, key + 5 * n AS copy FROM numbers, tasks WHERE id = 'rejected' OR n < {OTHER_COPIES};
INSERT INTO tasks
    SELECT copy, id || n, agent, session, owner, fingerprint, started_at, state
    FROM copies JOIN tasks ON key = original;
INSERT INTO journal SELECT copy, position, count, charge, checksum, records FROM copies JOIN journal ON task = original;
INSERT INTO results SELECT copy, checksum, printf('%-3000s', line) FROM copies JOIN results ON task = original;
UPDATE results SET line = rtrim(line);
INSERT INTO approvals SELECT id || n, copy, approval, decision FROM copies JOIN approvals ON task = original;
UPDATE totals SET spent = (SELECT sum(charge) FROM journal);
"""
# The tables that the migration leaves as they are.
KEPT = [
    "SELECT key, id, agent, session, owner, fingerprint, started_at, state FROM tasks",
    "SELECT * FROM approvals",
    "SELECT spent FROM totals",
]
# Without the tables' pages and order, which change when the file is shrunk after the commit.
SCHEMA = "SELECT type, name, tbl_name, sql FROM sqlite_schema ORDER BY name"
EVERYTHING = [*KEPT, SCHEMA, *(f"SELECT * FROM {table}" for table in ["journal", "results", "totals"])]
SEED, KILLS = 1, 4


def log_of(store):
    return store.with_name(f"{store.name}-wal")


def size(file):
    with suppress(FileNotFoundError):
        return file.stat().st_size
    return 0


def copy(store, folder):
    folder.mkdir()
    if log_of(store).exists():
        shutil.copy(log_of(store), folder)
    return folder / shutil.copy(store, folder)


def read(store, queries):
    """The format, and a hash of what each query gives."""
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("PRAGMA quick_check").fetchall() == [("ok",)]
        hashes = {query: hashlib.sha256(repr(db.execute(query).fetchall()).encode()).digest() for query in queries}
        return db.execute("PRAGMA user_version").fetchone()[0], hashes


def texts(store):
    """Each entry of the journal, and the fields of each result, in either format."""
    with closing(sqlite3.connect(store)) as db:
        entries = db.execute("SELECT task, position, count, charge, checksum, records FROM journal ORDER BY 1, 2")
        lines = db.execute("SELECT line FROM results ORDER BY task")
        if db.execute("PRAGMA user_version").fetchone() == (1,):
            return entries.fetchall(), [json.loads(line) for (line,) in lines]
        dictionary = zstandard.ZstdCompressionDict(*db.execute("SELECT content FROM dictionary").fetchone())
        unpack = zstandard.ZstdDecompressor(dictionary).decompress
        results = [json.loads(unpack(line).replace(b"\x01", b"")) for (line,) in lines]
        return [(*numbers, unpack(records).decode()) for *numbers, records in entries], results


def migrate(store, kill_when=lambda: False):
    """Returns the exit status of a command that does little but open the store."""
    deadline = time.monotonic() + PATIENCE_S
    with subprocess.Popen([BINARY, "sessions", store], stdout=subprocess.DEVNULL, env={}) as process:
        try:
            while process.poll() is None and not kill_when():
                assert time.monotonic() < deadline
                time.sleep(0.001)
        finally:
            process.kill()
    return process.returncode


@pytest.fixture
def old(tmp_path):
    store = copy(FIXTURE, tmp_path / "old")
    with closing(sqlite3.connect(store)) as db:
        db.executescript(GROW)
    yield store
    # Pytest would keep these large files.
    shutil.rmtree(tmp_path)


def test_a_killed_migration_loses_nothing(old, tmp_path):
    before = read(old, EVERYTHING)
    undisturbed = copy(old, tmp_path / "undisturbed")
    assert migrate(undisturbed) == 0
    after = read(undisturbed, EVERYTHING)
    assert before[0] == 1 < after[0]
    assert [after[1][query] for query in KEPT] == [before[1][query] for query in KEPT]
    (old_entries, old_results), (entries, results) = texts(old), texts(undisturbed)
    assert entries == old_entries
    assert all(result.items() >= was.items() for result, was in zip(results, old_results, strict=True))

    def kill(name, is_due):
        """Returns whether the kill fell between the migration's first write and its commit."""
        store = copy(old, tmp_path / name)
        assert migrate(store, lambda: is_due(store)) in (0, -signal.SIGKILL)
        has_written = size(log_of(store)) > 0
        # A copy is read, so that it is Regie that meets what the kill left.
        left = read(copy(store, tmp_path / f"{name}-left"), EVERYTHING)
        assert left in (before, after)
        assert migrate(store) == 0
        assert read(store, EVERYTHING) == after
        return has_written and left == before

    # Kills are placed by what has been written, so that they hit on a machine of any speed.
    rng = random.Random(SEED)
    marks = [rng.randrange(1, 6 << 20) for _ in range(KILLS)]
    hits = [kill(f"at-{mark}", lambda store, mark=mark: size(log_of(store)) >= mark) for mark in marks]
    assert any(hits), "no kill fell inside the migration"
    # The store itself changes only after the commit, while the log is copied into it.
    kill("after-the-commit", lambda store: size(store) > size(old))
