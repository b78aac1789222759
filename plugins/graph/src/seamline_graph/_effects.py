"""What a stored run of a workflow has done to the world: its functions, and the tools that it and its agents called."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seamline.entries import StepStarted
from seamline.journal import read_key
from seamline_graph._history import nodes_at
from seamline_graph._plan import Plan

if TYPE_CHECKING:
    from seamline_sessions import StoredCall, StoredRun

MAX_CALL_CHARS = 500
_WORK = re.compile(r"(?P<visit>.*#\d+)(/(?P<item>\d+))?(?P<rest>/.*)?", re.DOTALL)
_OUTCOMES = {"ok": "done", "error": "failed, perhaps halfway"}


@dataclass(frozen=True)
class Effect:
    """A function or a tool that started in the run that was forked. Nothing undoes it.

    If it is `kept`, the fork reuses its visit's result. If not, it may happen again when the fork comes to that node.
    """

    node: str
    key: str
    action: str
    outcome: str
    kept: bool = False

    def __str__(self) -> str:
        return f"{self.node}: {self.action} ({self.outcome}; {'kept' if self.kept else 'may happen again'})"


def effects_of(plan: Plan, run: StoredRun) -> list[Effect]:
    timed = [*_functions(plan, run), *_calls(plan, run)]
    return [effect for _, effect in sorted(timed, key=lambda item: item[0])]


def _work_of(run: StoredRun, stored_key: str) -> re.Match[str] | None:
    """The visit that made a step, a call or a child. A function makes them within the key of its own step."""
    key = read_key(stored_key, run.calls)
    while key and key.call_id:  # a tool made it, which a function had called
        key = read_key(key.call_id, run.calls)
    if key is None:
        return None
    return _WORK.fullmatch(key.within[0] if key.within else key.name)


def _path(plan: Plan, visit: str) -> str:
    return "/".join(node.name for node in nodes_at(plan, visit))


def _functions(plan: Plan, run: StoredRun) -> Iterator[tuple[float, Effect]]:
    starts = {entry.key: entry.at for entry in reversed(run.entries) if isinstance(entry, StepStarted)}
    for stored_key, at in reversed(starts.items()):
        key = read_key(stored_key, run.calls)
        work = _work_of(run, stored_key)
        if not (key and work) or key.kind != "step" or key.within or key.call_id or work["rest"]:
            continue
        action = f"its function, on item {int(work['item']) + 1}" if work["item"] else "its function"
        outcome = "done" if run.state.run.phase_of(stored_key) == "finished" else "outcome unknown"
        yield at, Effect(_path(plan, work["visit"]), work["visit"], action, outcome)


def _calls(plan: Plan, run: StoredRun) -> Iterator[tuple[float, Effect]]:
    made = list(run.calls.items())
    for child in run.children:
        assert child.spawned
        made += [(child.spawned.key, call) for member in child.family() for call in member.calls.values()]
    for stored_key, stored in made:
        if stored.started_at is None or _only_reads(stored):
            continue
        work = _work_of(run, stored_key)
        visit = work["visit"] if work else ""  # another plugin's call belongs to no node
        action = f"{stored.call.name} {json.dumps(stored.arguments, ensure_ascii=False)}"[:MAX_CALL_CHARS]
        outcome = _OUTCOMES.get(stored.result.outcome if stored.result else "", "outcome unknown")
        yield stored.started_at, Effect(_path(plan, visit) or plan.name, visit, action, outcome)


def _only_reads(stored: StoredCall) -> bool:
    return stored.tool is not None and stored.tool.effects is not None and set(stored.tool.effects) <= {"read"}
