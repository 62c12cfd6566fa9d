"""What the package raises, and warns of."""


class Error(Exception):
    """Regie could not be started, or did not end as it should."""

    __module__ = "regie"


class JobError(Error):
    """A bad job, option, row or store, with Regie's message. No model request was sent."""

    __module__ = "regie"


class Unfinished(UserWarning):
    """The run stopped with work left, as at its budget. Repeat the call to resume."""

    __module__ = "regie"
