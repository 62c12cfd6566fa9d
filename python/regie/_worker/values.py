"""From Python's values to JSON's, by the rules that Regie has for a Parquet file."""

import base64
import dataclasses
import datetime
import decimal
import enum
import io
import math
import os
import re
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any

from . import frames

# Regie refuses JSON that is nested deeper than 100, and wraps a value in a few levels of its own.
MAX_DEPTH = 90
# A float holds any decimal number of this many digits.
FLOAT_DIGITS = 15
MICROSECOND = datetime.timedelta(microseconds=1)
SURROGATE = re.compile("[\ud800-\udfff]")
IMAGE_START = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)


def plain(value: Any, depth: int = 0) -> Any:
    """The value as one that JSON can hold. Raises `TypeError` or `ValueError` if there is none."""
    if depth > MAX_DEPTH:
        raise ValueError(f"the value contains itself, or is nested deeper than {MAX_DEPTH} levels")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value, depth)
    if isinstance(value, str):
        return whole_text(value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return _object(value.items(), depth)
    if type(value) is not list and (pairs := _named_items(value)) is not None:
        return _object(pairs, depth)
    if isinstance(value, list):
        return [plain(item, depth + 1) for item in value]
    return plain(_simpler(value), depth)


def whole_text(text: str) -> str:
    """The text with U+FFFD for half a surrogate pair."""
    if text.isascii() or not SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def image_of(value: Any) -> bytes | None:
    """The file's bytes, if the value is an image's bytes, a Pillow image or a Matplotlib figure."""
    if isinstance(value, (bytes, bytearray)):
        return bytes(value) if IMAGE_START.match(value) else None
    if is_a(value, "PIL", "Image"):
        file = io.BytesIO()
        # PNG has no CMYK, and a photo would grow many times over.
        value.save(file, format="JPEG" if value.format == "JPEG" or value.mode == "CMYK" else "PNG")
        return file.getvalue()
    if is_a(value, "matplotlib", "Figure"):
        file = io.BytesIO()
        value.savefig(file, format="png")
        return file.getvalue()
    return None


def is_a(value: Any, package: str, *names: str) -> bool:
    """`isinstance` for a package that may not be installed."""
    return any(kind.__name__ in names and kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def _object(pairs: Iterable[tuple[Any, Any]], depth: int) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, item in pairs:
        name, member = _key(key), plain(item, depth + 1)
        # A join repeats its key with the same value, which loses nothing.
        if members.setdefault(name, member) != member:
            raise ValueError(f"two different values are named `{name}`, and JSON can hold only one")
    return members


def _named_items(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of a record that is no mapping, such as a named tuple or a database's row."""
    if is_a(value, "numpy", "void") and value.dtype.names:
        return [(name, value[name]) for name in value.dtype.names]
    kind = type(value)
    if issubclass(kind, Sequence) and (hasattr(kind, "_fields") or hasattr(kind, "keys")):
        return zip(value._fields if hasattr(kind, "_fields") else value.keys(), value, strict=True)
    has_items = issubclass(kind, Collection) and hasattr(kind, "keys") and hasattr(kind, "items")
    if has_items and not is_a(value, "pandas", "NDFrame") and not is_a(value, "pyarrow", "Array"):
        return list(value.items())
    return None


def _key(key: Any) -> str:
    simple = plain(key)
    return simple if isinstance(simple, str) else str(simple)


def _simpler(value: Any) -> Any:
    """One step towards JSON's types."""
    if is_a(value, "pandas", "NAType", "NaTType"):
        return None
    if is_a(value, "pandas", "Period", "Interval"):
        return str(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return _duration(value // MICROSECOND * 1000 + getattr(value, "nanoseconds", 0))
    if isinstance(value, decimal.Decimal):
        return _decimal(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return "data:;base64," + base64.b64encode(value).decode()
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, Set):
        # Sorted, since a set's own order differs between processes.
        items = [plain(item) for item in value]
        return sorted(items, key=lambda item: (0, item) if isinstance(item, (int, float)) else (1, str(item)))
    return _from_library(value)


def _from_library(value: Any) -> Any:
    if is_a(value, "numpy", "generic"):
        return _numpy_scalar(value)
    if is_a(value, "numpy", "MaskedConstant"):
        return None
    if is_a(value, "numpy", "matrix"):
        return value.A
    if is_a(value, "numpy", "ndarray"):
        return value[()] if value.ndim == 0 else list(value)
    if is_a(value, "pydantic", "BaseModel"):
        return value.model_dump(mode="json")
    if (rows := table_rows(value)) is not None:
        return list(rows)
    if is_a(value, "pandas", "Series"):
        return frames.series_value(value)
    if is_a(value, "pyarrow", "Array", "ChunkedArray"):
        return value.to_pylist()
    if is_a(value, "pyarrow", "Scalar"):
        return value.as_py()
    if isinstance(value, Collection):
        return list(value)
    raise TypeError(f"JSON cannot hold a value of type `{type(value).__name__}`")


def table_rows(value: Any) -> Iterable[frames.Row] | None:
    """The rows, if the value is a pandas, polars or Arrow table."""
    if is_a(value, "pandas", "DataFrame"):
        return frames.pandas_rows(value)
    if is_a(value, "polars", "DataFrame", "LazyFrame"):
        return frames.polars_rows(value.lazy().collect())
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        return frames.arrow_rows(value)
    return None


def _numpy_scalar(value: Any) -> Any:
    kind = value.dtype.kind
    if kind == "f":
        # By way of its text, so that a 32-bit 0.1 stays 0.1.
        return float(str(value))
    if kind in "Mm" and str(value) == "NaT":
        return None
    if kind == "M":
        return str(value)
    if kind == "m":
        if value.dtype.name == "timedelta64[ns]":
            return _duration(value.item())
        if not isinstance(value.item(), datetime.timedelta):
            raise TypeError(f"JSON cannot hold a `{value.dtype}`; convert it to a unit from weeks to nanoseconds")
    if kind == "c":
        raise TypeError("JSON cannot hold a complex number")
    return value.item()


def _decimal(number: decimal.Decimal) -> Any:
    if not number.is_finite():
        return None
    _, digits, exponent = number.as_tuple()
    if exponent == 0:
        return int(number)
    if len(digits) <= FLOAT_DIGITS and decimal.Decimal(repr(float(number))) == number:
        return float(number)
    return str(number)


def _duration(nanoseconds: int) -> str:
    whole, fraction = divmod(abs(nanoseconds), 10**9)
    seconds = f"{whole}.{fraction:09}".rstrip("0").rstrip(".")
    return f"{'-' if nanoseconds < 0 else ''}PT{seconds}S"
