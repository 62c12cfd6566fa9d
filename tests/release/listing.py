"""A listing has one line for each thing that users rely on. A release's lines must stay."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Line:
    text: str
    # If that line is released and this one is not, adding this one breaks users.
    breaks: str | None = None


def read(path: Path) -> set[str]:
    return set(path.read_text().splitlines())


def write(path: Path, lines: Iterable[Line]) -> None:
    path.write_text("".join(f"{text}\n" for text in sorted({line.text for line in lines})))


def breakages(released: set[str], current: list[Line]) -> list[str]:
    found = {f"gone or changed: {text}" for text in released - {line.text for line in current}}
    for line in current:
        if line.text not in released and line.breaks in released:
            found.add(f"added: {line.text}\n    which breaks users of: {line.breaks}")
    return sorted(found)
