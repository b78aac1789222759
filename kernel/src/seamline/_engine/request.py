"""What a caller asks for."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, Literal, get_args

from seamline._values.errors import ConfigError, require_known
from seamline._values.messages import Message
from seamline._values.records import Record
from seamline._values.verdicts import AnswerLike

OnPaused = Literal["raise", "queue", "deny"]


class RunRequest(Record):
    """The arguments of `Agent.run` or, without a `message`, of `Agent.resume`. `Agent.act` adds a `function`."""

    message: Message | None = None
    answers: Mapping[str, AnswerLike] = field(default_factory=dict)
    run_id: str = field(default_factory=lambda: os.urandom(8).hex())
    session_id: str = ""
    tenant: str = ""
    user: str = ""
    deps: Any = None
    model: str | None = None
    settings: dict[str, Any] | None = None  # those that differ from the agent's
    history: tuple[Message, ...] = ()
    output_type: Any = None
    max_turns: int | None = None
    on_paused: OnPaused = "raise"
    metadata: Mapping[str, Any] | None = None
    approver: Callable[..., Any] | None = None
    allow_changed: bool = False
    by: str = "caller"
    executor: str = ""
    function: Callable[..., Any] | None = None  # in place of the loop
    plugin: str = "agent"  # whose `Run` the function gets
    title: str = ""

    def __post_init__(self) -> None:
        ids = {"run_id": self.run_id, "session_id": self.session_id or "-", "tenant": self.tenant or "-"}
        ids["user"] = self.user or "-"
        for name, value in ids.items():
            if not (isinstance(value, str) and 0 < len(value) <= 200 and value.isprintable()):
                raise ConfigError(f"{name} must be 1 to 200 printable characters, not {value!r:.80}.")
        if not isinstance(self.answers, Mapping):
            raise ConfigError(f"Give answers by question id, as in {{question.id: True}}, not {self.answers!r:.80}.")
        if self.max_turns is not None and self.max_turns < 1:
            raise ConfigError(f"max_turns must be at least 1, not {self.max_turns}.")
        if not isinstance(self.model, str | None):
            raise ConfigError("A run's model is stored, so it must be a name, as in 'PREFIX:NAME'. Or use agent.clone.")
        require_known([self.on_paused], get_args(OnPaused), "on_paused cannot be")
        if self.function and self.on_paused == "queue":
            raise ConfigError('An act cannot be queued for a paused run. Pass on_paused="raise" or "deny".')
        for name, kind in (("metadata", Mapping), ("approver", Callable), ("allow_changed", int), ("by", str)):
            value = getattr(self, name)
            if value is not None and not isinstance(value, kind):  # type: ignore[arg-type]
                raise ConfigError(f"{name} cannot be {value!r:.80}. See help(Agent.run).")
