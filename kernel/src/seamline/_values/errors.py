"""The exception tree, divided by what the caller can do about it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

ErrorKind = Literal[
    "authentication", "quota", "rate_limit", "overflow", "rejected", "transport", "protocol", "unsupported"
]


class SeamlineError(Exception):
    """The base class of Seamline's errors. Its text gives the cause and the remedy."""


class ConfigError(SeamlineError):
    """Wrong usage or configuration: fix it and try again."""


class WrongUser(ConfigError):
    """The `user` of a run is not the owner of its session."""


class BrokenPlugin(ConfigError):
    """A plugin cannot be imported, or its hooks do not fit the seams."""

    def __init__(self, plugin: str, problem: str) -> None:
        super().__init__(f"Plugin '{plugin}' {problem}")
        self.plugin = plugin


class PolicyChanged(ConfigError):
    """The agent differs from the one that began the run."""

    def __init__(self, differences: Sequence[str]) -> None:
        listed = "".join(f"\n  - {difference}" for difference in differences)
        remedy = "Restore it, or accept the change with allow_changed=True (--allow-changed)."
        super().__init__(f"The agent has changed since this run began:{listed}\n{remedy}")
        self.differences = tuple(differences)


class PluginError(SeamlineError):
    """A plugin broke the contract of a seam."""


class ModelError(SeamlineError):
    """A model call failed. `retryable` says whether the same request may succeed, after `retry_after` seconds."""

    def __init__(
        self,
        message: str,
        kind: ErrorKind = "rejected",
        *,
        retryable: bool | None = None,
        retry_after: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        if retryable is None:
            retryable = kind in ("rate_limit", "transport")
        self.kind = kind
        self.retryable = retryable
        self.retry_after = retry_after
        self.status = status


class ToolError(SeamlineError):
    """A tool's own error message. The model gets exactly this text, and the call is never retried."""


class UnknownOutcome(SeamlineError):
    """A step started and never finished, and its replay policy forbids another attempt."""


class JournalError(SeamlineError):
    """The store cannot be read or written."""


class SessionBusy(JournalError):
    """Another writer holds the session, or has taken it over."""


class NoOutput(SeamlineError):
    """`output` was read from a run that did not complete."""


class Paused(BaseException):
    """The signal that unwinds a run which must wait for an answer. Like cancellation, it must not be caught."""


class Stopped(BaseException):
    """The signal that unwinds a run after `run.stop`. It must not be caught."""


class StoppedAtChild(Stopped):
    """A stop that came while waiting for a child. Like a pause, it lets the waiting code be entered again."""


def most_severe(error: BaseException) -> BaseException:
    """The error itself or, from a group, the one that decides the outcome: a failure, else a stop, else a pause."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    leaves = map(most_severe, error.exceptions)
    return min(leaves, key=lambda leaf: (isinstance(leaf, Paused), isinstance(leaf, Stopped)))


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence for an error message, which names the nearest of the known names, or else lists them."""
    import difflib

    names = sorted(set(known))
    nearest = difflib.get_close_matches(name[:200], names, 1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    if len(names) > 50:
        return f"Choose from: {', '.join(names[:50])}, and {len(names) - 50} more."
    if names:
        return f"Choose from: {', '.join(names)}."
    return "There are none."


def require_known(names: Iterable[object], known: Iterable[str], problem: str) -> None:
    """Raise ConfigError for the first name that is not known. `problem` is the message up to that name."""
    known = list(known)
    for name in names:
        if name not in known:
            raise ConfigError(f"{problem} '{name}'. {suggest(str(name), known)}")


def explain(error: BaseException) -> str:
    """An error as one line for people and models. Ours speak for themselves, and others get their type."""
    text = str(error)
    if not isinstance(error, SeamlineError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    notes = [f"({note})" for note in getattr(error, "__notes__", ())]
    return " ".join([text, *notes])
