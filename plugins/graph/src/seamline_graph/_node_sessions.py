"""The session that an agent node with `history=True` keeps for the whole conversation.

Each visit adds only the messages that the node has missed. So it remembers its own calls, is compacted once and not at
each message, and takes room in proportion to the conversation.
"""

from __future__ import annotations

import hashlib
from typing import Any

from seamline import Message, RunResult
from seamline_graph._context import Context


class NodeSession:
    def __init__(self, context: Context, name: str) -> None:
        self.name = name
        self._context = context
        self._key = f"seen by {name}"

    def missed(self, visit: str) -> tuple[list[Message], bool]:
        """The messages before the input that are new to the node, and whether the input is."""
        run, marks, conversation = self._context.run, self._context.marks, self._context.conversation
        # A resumed visit finds the session's state as the visit itself has left it.
        mark = f"{visit} had seen"
        seen: dict[str, Any] = marks.earlier.get(mark, run.session_state.get(self._key, {}))
        if mark not in marks.earlier:
            marks.set(mark, seen)
        position = conversation.position_in(run.messages)
        count = seen.get("count", 0)
        run.session_state[self._key] = {"count": max(count, position + 1)}
        if not seen:
            return conversation.earlier(True), True
        missed = list(run.messages[count:position])
        if missed and missed[0].role == "assistant" and _digest(missed[0].text) == seen.get("said"):
            del missed[0]  # the workflow's output was the node's own answer
        return missed, count <= position

    def answered(self, result: RunResult[Any]) -> None:
        """It has had the run's steering too."""
        run = self._context.run
        said = result.output if isinstance(result.output, str) else ""
        run.session_state[self._key] = {"count": len(run.messages), "said": _digest(said)}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
