"""What a session's messages do not show: the changes that plugins made, and the acts in between."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from seamline import Call
from seamline import entries as e
from seamline.journal import SessionState


@dataclass(frozen=True)
class Remark:
    """`message` is the number of the message that it is about or, for an act, that it follows.

    For "call_corrected", `plugin` is the approver.
    """

    message: int
    kind: Literal["input_changed", "call_changed", "call_repaired", "call_corrected", "act"]
    text: str
    plugin: str | None = None
    call_id: str | None = None
    arguments: dict[str, Any] | None = None
    run_id: str | None = None


def remarks(entries: Sequence[e.Entry]) -> list[Remark]:
    found = []
    state = SessionState()
    changed_by = defaultdict[str, list[str]](list)  # by a queued message's id
    calls: dict[str, tuple[int, Call]] = {}  # by id, with the number of their message
    for entry in entries:
        count = len(state.messages)
        state.apply(entry)
        is_added = len(state.messages) > count
        if is_added:
            count = len(state.messages)
            calls.update({call.id: (count, call) for call in state.messages[-1].calls})
        match entry:
            case e.RunStarted():
                changed_by.clear()
                calls.clear()
                if entry.is_act:
                    text = f"Run {entry.run_id} did this outside the conversation: {entry.title}"
                    found.append(Remark(count, "act", text, run_id=entry.run_id))
            case e.InputChanged():
                changed_by[entry.id].append(entry.plugin)
            case e.MessageDecided() if is_added:
                for plugin in changed_by.pop(entry.id, ()):
                    found.append(Remark(count, "input_changed", f"{plugin} changed this message.", plugin))
            case e.CallChanged() if entry.call_id in calls:  # a nested call is in no message
                number, call = calls[entry.call_id]
                calls[call.id] = (number, call.replace(error=None))
                found.append(_call_changed(number, call, entry))
    return found


def _call_changed(number: int, call: Call, change: e.CallChanged) -> Remark:
    told = f"the arguments of {call.name}, to {json.dumps(change.arguments, ensure_ascii=False)}"
    details = (change.plugin, call.id, change.arguments)
    if change.question_id:
        return Remark(number, "call_corrected", f"{change.plugin}, approving, changed {told}", *details)
    if call.error:
        return Remark(number, "call_repaired", f"{change.plugin} repaired {told}", *details)
    return Remark(number, "call_changed", f"{change.plugin} changed {told}", *details)
