"""A prompt, with what a good run of it looks like."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from seamline import ConfigError, Provider
from seamline_evals._check import CheckLike, as_check

MAX_SAMPLES, MAX_SECONDS = 10_000, 86_400
_RULES = {
    "name": ("text that is not empty", lambda v: isinstance(v, str) and v.strip()),
    "prompt": ("text that is not empty", lambda v: isinstance(v, str) and v.strip()),
    "samples": (f"a whole number from 1 to {MAX_SAMPLES:,}", lambda v: type(v) is int and 1 <= v <= MAX_SAMPLES),
    "threshold": ("a share above 0 and at most 1, such as 0.8", lambda v: type(v) in (int, float) and 0 < v <= 1),
    "timeout": (f"seconds, up to {MAX_SECONDS:,}", lambda v: type(v) in (int, float) and 0 < v <= MAX_SECONDS),
    "model": ("PREFIX:NAME or a provider", lambda v: v is None or isinstance(v, str | Provider)),
    "approve": ("true or false", lambda v: v is None or isinstance(v, bool)),
    "status": ("completed, paused or stopped", lambda v: v in ("completed", "paused", "stopped")),
}


def require_valid(field: str, value: Any) -> None:
    wanted, fits = _RULES[field]
    if not fits(value):  # type: ignore[no-untyped-call]
        raise ConfigError(f"A case's {field} must be {wanted}, not {value!r:.80}.")


@dataclass(frozen=True)
class Case:
    """It passes if at least `threshold` of its samples end with `status` and pass every check.

    `timeout` is the seconds for a sample's run, and again for each check. `approve` answers every request for
    approval; with None the run pauses there, and the sample ends.
    """

    name: str
    prompt: str
    checks: Sequence[CheckLike] = ()
    _: KW_ONLY
    samples: int = 1
    threshold: float = 1.0
    model: str | Provider | None = None
    timeout: float = 300
    approve: bool | None = None
    status: Literal["completed", "paused", "stopped"] = "completed"
    deps: Any = None

    def __post_init__(self) -> None:
        for field in _RULES:
            require_valid(field, getattr(self, field))
        given = self.checks if isinstance(self.checks, list | tuple) else [self.checks]
        object.__setattr__(self, "checks", tuple(as_check(check) for check in given))  # type: ignore[arg-type]
