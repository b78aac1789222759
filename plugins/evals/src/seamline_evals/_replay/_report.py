"""What a replay found."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal[
    "denied", "asked", "allowed", "undecided", "verdict", "instructions", "tools", "result", "flow", "ending"
]
_SHOWN = 300


@dataclass(frozen=True)
class Difference:
    """`plugin` and `reason` are a gate's. `path` names the children that lead to the run where it happened."""

    kind: Kind
    text: str
    run_id: str
    path: tuple[str, ...] = ()
    turn: int = 0
    plugin: str | None = None
    reason: str | None = None
    call_id: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None

    def __str__(self) -> str:
        place = ", ".join(filter(None, [" > ".join(self.path), f"turn {self.turn}" if self.turn else ""]))
        return (f"{place}: {self.text}" if place else self.text).replace("\n", "\n    | ")


@dataclass(frozen=True)
class ReplayReport:
    """`calls` were recorded, and `unchecked` of them did not meet today's gates. `notes` say what could not be told."""

    run_id: str
    differences: tuple[Difference, ...]
    calls: int
    unchecked: int
    notes: tuple[str, ...]

    @property
    def same(self) -> bool:
        return not self.differences

    @property
    def blocked(self) -> tuple[Difference, ...]:
        """What a gate now denies or asks about, and did not then."""
        return tuple(difference for difference in self.differences if difference.kind in ("denied", "asked"))

    def __str__(self) -> str:
        verdict = "is the same" if self.same else "differs"
        head = f"Run {self.run_id} {verdict} ({self.calls - self.unchecked} of {self.calls} calls checked)."
        return "\n".join([head, *(f"  {x}" for x in self.differences), *(f"  Note: {note}" for note in self.notes)])


def brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def contrast(then: Any, now: Any) -> str:
    """Long texts are shown from just before where they part."""
    if isinstance(then, str) and isinstance(now, str):
        shared = next(
            (at for at, (a, b) in enumerate(zip(then, now, strict=False)) if a != b), min(len(then), len(now))
        )
        if shared > _SHOWN // 2:
            then, now = (f"...{text[shared - 40 :]}" for text in (then, now))
    return f"was {brief(then)}, is now {brief(now)}"
