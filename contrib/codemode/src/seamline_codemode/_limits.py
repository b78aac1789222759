"""What one script may use."""

from dataclasses import dataclass

MAX_ARGUMENT_CHARS = 1_000_000
MAX_IMAGES = 20
MAX_RANDOM_BYTES = 10_000
MAX_EXCHANGES = 100_000  # with the interpreter: each call, wait and look at the clock is one


@dataclass(frozen=True)
class Limits:
    """The plugin's options of the same names."""

    timeout: float
    max_sleep: float
    max_memory_mb: int
    max_calls: int
    max_chars: int


class Aborted(Exception):
    """Ends a script in a way that it cannot catch. The text is for the model."""
