"""What a graph is made of. A run records these fields as its policy, apart from the excluded ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from seamline import SeamlineError

START, END = "START", "END"
EDIT = "="
"""The one key of an update whose values replace the fields' own, also where those have reducers."""
Replay = Literal["never", "idempotent", "ask"]
Text = str | Callable[..., str]


class WorkflowError(SeamlineError):
    """A node failed, two branches wrote one field, or no edge led on. It is the cause of the run's `RunFailed`."""


@dataclass(frozen=True)
class Approval:
    """A node that asks a person for a yes or no, or with `text` for an answer in words.

    `question` and `detail` are templates, such as "Refund {cents}?", or functions of the state.
    """

    question: Text
    detail: Text = ""
    text: bool = False


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    place: str = Field(default="", exclude=True)
    """How a message about it starts: "flow.yaml, line 3: "."""


class Node(_Part):
    name: str = Field(exclude=True)
    kind: Literal["function", "agent", "graph", "approval"]
    work: Any
    prompt: Text | None = None
    into: str | None = None
    each: str | None = None
    timeout: float | None = Field(None, gt=0)
    retries: int = Field(0, ge=0, le=100)
    backoff: float = Field(0.5, ge=0)
    replay: Replay = "ask"
    cache: float | None = Field(None, gt=0)
    cache_by: tuple[str, ...] | None = None
    on_error: str | None = None
    on_denied: str | None = None
    failed_into: str | None = None
    history: bool | PositiveInt = False
    attachments: bool = True
    edit: tuple[str, ...] = ()
    takes: tuple[str, ...] = Field((), exclude=True)
    """Which of `run`, `item` and `error` its function asks for."""
    is_async: bool = Field(default=False, exclude=True)
    holds: str = Field(default="", exclude=True)
    """With `cache`, a digest of the values that its work held when it was added, as in a closure."""

    @property
    def detours(self) -> dict[str, str]:
        return {label: to for label, to in (("error", self.on_error), ("denied", self.on_denied)) if to}


class Edge(_Part):
    """`choose` gives labels of `targets`, from the typed state. Without it, every target follows."""

    source: str
    targets: dict[str, tuple[str, ...]]
    choose: Any = None
    rules: Any = None
    """The conditions of a file, as data."""


def label(key: Any) -> str:
    """What a routing function gave, as the text that the journal and a drawing show."""
    return str(getattr(key, "__name__", None) or getattr(key, "value", key))
