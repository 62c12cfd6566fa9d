"""What a docstring says of a function and of its parameters, in the style of Google, NumPy or Sphinx."""

import inspect
import re

HEADING = re.compile(r"(Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Attributes):?")
UNDERLINE = re.compile(r"-{3,}")
GOOGLE_ENTRY = re.compile(r"\**(\w+)\s*(?:\(.*?\))?\s*:(.*)")
NUMPY_ENTRY = re.compile(r"\**(\w+(?:\s*,\s*\w+)*)\s*(?::.*)?")
SPHINX_FIELD = re.compile(r":(param|type)\s+(?:[^:]*\s)?(\w+):(.*)")


def parse(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The text without what it says of parameters, and that by their names."""
    lines = inspect.cleandoc(docstring or "").splitlines()
    kept: list[str] = []
    parameters: dict[str, str] = {}
    while lines:
        line = lines.pop(0)
        if field := SPHINX_FIELD.fullmatch(line):
            text = _joined([field[3], *_take_indented(lines)])
            if field[1] == "param":
                parameters[field[2]] = text
        elif HEADING.fullmatch(line) and lines and UNDERLINE.fullmatch(lines[0]):
            del lines[0]
            parameters.update(_take_numpy_entries(lines))
        elif HEADING.fullmatch(line) and lines and lines[0].startswith(" "):
            parameters.update(_google_entries(_take_indented(lines)))
        else:
            kept.append(line)
    return "\n".join(kept).strip(), parameters


def _take_indented(lines: list[str]) -> list[str]:
    taken = []
    while lines and lines[0][:1] in ("", " "):
        taken.append(lines.pop(0))
    return taken


def _google_entries(section: list[str]) -> dict[str, str]:
    lines = inspect.cleandoc("\n" + "\n".join(section)).splitlines()
    entries = {}
    while lines:
        if entry := GOOGLE_ENTRY.fullmatch(lines.pop(0)):
            entries[entry[1]] = _joined([entry[2], *_take_indented(lines)])
    return entries


def _take_numpy_entries(lines: list[str]) -> dict[str, str]:
    entries = {}
    while lines and (entry := NUMPY_ENTRY.fullmatch(lines[0])):
        is_next_heading = len(lines) > 1 and UNDERLINE.fullmatch(lines[1])
        if is_next_heading:
            break
        del lines[0]
        text = _joined(_take_indented(lines))
        for name in entry[1].split(","):
            entries[name.strip()] = text
    return entries


def _joined(lines: list[str]) -> str:
    return " ".join(" ".join(lines).split())
