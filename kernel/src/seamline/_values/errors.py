"""The exception tree, divided by what the caller can do about it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from seamline._values.result import RunResult
    from seamline._values.verdicts import Question

ErrorKind = Literal[
    "authentication", "quota", "rate_limit", "overflow", "rejected", "transport", "protocol", "unsupported"
]


class SeamlineError(Exception):
    """The root of the tree. Its text gives the cause and the remedy."""


class ConfigError(SeamlineError):
    """Wrong usage or configuration: mend it and try again."""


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


class SessionPaused(ConfigError):
    """A new run was started on a session that is waiting for answers."""

    def __init__(self, run_id: str, questions: Sequence[Question]) -> None:
        super().__init__(
            f"The session's run {run_id} is waiting for {len(questions)} answer(s). "
            'Answer and resume it, or pass on_paused="queue" or "deny" (--on-paused).'
        )
        self.run_id, self.questions = run_id, tuple(questions)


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
        self.kind, self.retry_after, self.status = kind, retry_after, status
        self.retryable = kind in ("rate_limit", "transport") if retryable is None else retryable


class ToolError(SeamlineError):
    """Raise this in a tool to give the model exactly this text as an error. It is never retried."""


class UnknownOutcome(SeamlineError):
    """A step started and never finished, and its replay policy forbids another attempt."""


class JournalError(SeamlineError):
    """The store cannot be read or written."""


class SessionBusy(JournalError):
    """Another writer holds the session, or has taken it over."""


class RunFailed(SeamlineError):
    """A run failed. `result.error` is the cause, and the run can be resumed."""

    def __init__(self, result: RunResult[Any]) -> None:
        super().__init__(f"Run {result.run_id} failed: {result.error}")
        self.result = result


class NoOutput(SeamlineError):
    """`output` was read from a run that did not complete."""


class Paused(BaseException):
    """Unwinds a run that must wait for an answer. Like cancellation, it is not an error: let it pass."""


class Stopped(BaseException):
    """Unwinds a run after `run.stop`. Let it pass."""

    _at_child = False  # raised while waiting for a child, so the waiter may be entered again


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of the known names, or else lists them."""
    import difflib

    names = sorted(set(known))
    if nearest := difflib.get_close_matches(name[:200], names, 1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names[:50])}." if names else "There are none."


def explain(error: BaseException) -> str:
    """One line for people and models: our errors speak for themselves, others get their type."""
    text = str(error) if isinstance(error, SeamlineError) else f"{type(error).__name__}: {error}".removesuffix(": ")
    return " ".join([text, *(f"({note})" for note in getattr(error, "__notes__", ()))])
