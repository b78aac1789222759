"""This package's one error, in a module that does not load Temporal's SDK."""

from seamline import SeamlineError


class TemporalUnavailable(SeamlineError):
    """Temporal did not answer. What is in the journal is safe, and the call may be repeated."""
