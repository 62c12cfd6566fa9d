"""Finds the row that each result belongs to."""

import collections
import hashlib
import json
from pathlib import Path
from typing import Any


class Placement:
    """Reads a run's results and its list of rows, which `_host.py` describes.

    A row without an id is named by its position. After `accept_changes`, the result of that name may have been made
    for another row, so such a row takes only a result whose input is its own.

    Attributes:
        lines: The results in the order of the rows, and then those that belong to none. As text, they take a fraction
            of the memory.
        rows: For each result that belongs to a row, that row's position from 0.
        row_count: How many rows were given.
        displaced: How many rows have no result, although one has their id.
        parts: The names of the answer's fields and of the scores.
    """

    def __init__(self, results: Path, row_list: Path) -> None:
        # Read now, since the next run rewrites the file.
        left: dict[str, tuple[bytes, bytes]] = {}
        for line in results.read_bytes().splitlines():
            result = json.loads(line)
            left[result["id"]] = line, _digest(result["input"])

        # The position of each task's row, and its result. An unmatched task waits with the digest of its row.
        tasks: list[tuple[int, bytes | None]] = []
        unmatched: list[tuple[int, bytes]] = []
        self.row_count = 0
        with row_list.open("rb") as file:
            self.parts: dict[str, list[str]] = json.loads(next(file))
            for row in map(json.loads, file):
                digest = None if row["input"] is None else _digest(row["input"])
                for task in row["tasks"]:
                    if task not in left:
                        continue
                    is_own = digest in (None, left[task][1])
                    if digest and not is_own:
                        unmatched.append((len(tasks), digest))
                    tasks.append((self.row_count, left.pop(task)[0] if is_own else None))
                self.row_count += 1

        by_input = collections.defaultdict(list)
        for task, (_, digest) in reversed(left.items()):
            by_input[digest].append(task)
        for number, digest in unmatched:
            if by_input[digest]:
                tasks[number] = tasks[number][0], left.pop(by_input[digest].pop())[0]

        self.rows = [row for row, line in tasks if line]
        self.lines = [line for _, line in tasks if line] + [line for line, _ in left.values()]
        self.displaced = len({row for row, line in tasks if not line})


def _digest(fields: Any) -> bytes:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).digest()
