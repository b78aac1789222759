"""A prompt or a conversation, with what a good run of it looks like."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from seamline import ConfigError, File, Image, Message, Provider
from seamline_evals._answers import as_scripts
from seamline_evals._check import CheckLike, as_check

MAX_SAMPLES, MAX_SECONDS, MAX_TURNS = 10_000, 86_400, 1_000
Status = Literal["completed", "paused", "stopped"]
Attachment = Image | File | str | os.PathLike[str]


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


_RULES: dict[str, tuple[str, Callable[[Any], object]]] = {
    "name": ("text that is not empty", _is_text),
    "samples": (f"a whole number from 1 to {MAX_SAMPLES:,}", lambda v: type(v) is int and 1 <= v <= MAX_SAMPLES),
    "threshold": ("a share above 0 and at most 1, such as 0.8", lambda v: type(v) in (int, float) and 0 < v <= 1),
    "timeout": (f"seconds, up to {MAX_SECONDS:,}", lambda v: type(v) in (int, float) and 0 < v <= MAX_SECONDS),
    "model": ("PREFIX:NAME or a provider", lambda v: v is None or isinstance(v, str | Provider)),
    "approve": ("true or false", lambda v: v is None or isinstance(v, bool)),
    "status": ("completed, paused or stopped", lambda v: v in ("completed", "paused", "stopped")),
    "match": ("equals, contains, judge or none", lambda v: v in ("equals", "contains", "judge", "none")),
    "ignore_case": ("true or false", lambda v: isinstance(v, bool)),
    "user": ("text that is not empty", lambda v: v is None or _is_text(v)),
    "tags": ("a list of texts", lambda v: isinstance(v, list | tuple) and all(map(_is_text, v))),
}


def require_valid(field: str, value: Any) -> None:
    wanted, fits = _RULES[field]
    if not fits(value):
        raise ConfigError(f"A case's {field} must be {wanted}, not {value!r:.80}.")


def _listed(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def _loaded(attachments: Any) -> tuple[Image | File, ...]:
    return tuple(each if isinstance(each, Image | File) else File.from_path(each) for each in _listed(attachments))


@dataclass(frozen=True)
class Turn:
    """One message of a case's conversation. Its checks see only the run that this message starts."""

    prompt: Any
    checks: Sequence[CheckLike] = ()
    _: KW_ONLY
    expected: Any = None
    answers: Sequence[Any] = ()
    attachments: Sequence[Attachment] = ()
    status: Status | None = None
    """By default the case's for its last turn, and "completed" for the others."""

    def __post_init__(self) -> None:
        require_valid("status", self.status or "completed")
        object.__setattr__(self, "checks", tuple(map(as_check, _listed(self.checks))))
        object.__setattr__(self, "answers", as_scripts(self.answers))
        object.__setattr__(self, "attachments", _loaded(self.attachments))
        try:
            self.message()
        except ConfigError:
            wanted = "text that is not empty, or a workflow's fields"
            raise ConfigError(f"A case's prompt must be {wanted}, not {self.prompt!r:.80}.") from None

    def message(self) -> Message:
        parts = () if self.prompt in ("", None) else _listed(self.prompt)
        return Message.user([*parts, *_loaded(self.attachments)])


@dataclass(frozen=True)
class Case:
    """It passes if at least `threshold` of its samples end with `status` and pass every check.

    It has a `prompt`, or `turns` for one session. Its own checks then see the last answer and all the calls.
    `expected` is compared with the answer as `match` says. `answers` are each given to one question, and `approve`
    answers every other request for approval; with None the run pauses there.
    `timeout` is the seconds for each turn's run, and again for each check. `metadata` is for checks to read.
    """

    name: str
    prompt: Any = None
    checks: Sequence[CheckLike] = ()
    _: KW_ONLY
    turns: Sequence[Turn | str] = ()
    expected: Any = None
    match: Literal["equals", "contains", "judge", "none"] = "equals"
    ignore_case: bool = False
    tags: Sequence[str] = ()
    samples: int = 1
    threshold: float = 1.0
    model: str | Provider | None = None
    timeout: float = 300
    approve: bool | None = None
    answers: Sequence[Any] = ()
    status: Status = "completed"
    user: str | None = None
    attachments: Sequence[Attachment] = ()
    history: Sequence[Message] = ()
    deps: Any = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tags", _listed(self.tags))
        for name in _RULES:
            require_valid(name, getattr(self, name))
        object.__setattr__(self, "checks", tuple(map(as_check, _listed(self.checks))))
        object.__setattr__(self, "answers", as_scripts(self.answers))
        object.__setattr__(self, "attachments", _loaded(self.attachments))
        if self.turns and (self.prompt is not None or self.attachments):
            raise ConfigError("A case with turns has no prompt or attachments of its own. Give them to its first turn.")
        if len(self.conversation()) > MAX_TURNS:
            raise ConfigError(f"A case takes {MAX_TURNS:,} turns. Split it.")

    def conversation(self) -> list[Turn]:
        """Its turns. A case with a prompt has one."""
        if not self.turns:
            return [Turn(self.prompt, attachments=self.attachments)]
        return [each if isinstance(each, Turn) else Turn(each) for each in _listed(self.turns)]
