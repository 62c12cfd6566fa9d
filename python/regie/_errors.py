"""What the package raises, and warns of."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._results import Results


class Error(Exception):
    """Regie could not be started, or did not end as it should."""

    __module__ = "regie"


class JobError(Error):
    """A bad job, option, row or store, with Regie's message. No model request was sent."""

    __module__ = "regie"


class NotMet(Error):
    """Every task has ended, and a condition in `require` is false.

    Attributes:
        results: What the call would have returned.
    """

    __module__ = "regie"

    def __init__(self, message: str, results: Results | None = None) -> None:
        super().__init__(message)
        self.results = results


class Unfinished(UserWarning):
    """The run stopped with work left, as at its budget. Repeat the call to resume."""

    __module__ = "regie"
