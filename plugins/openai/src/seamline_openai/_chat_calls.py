"""Assembles tool calls from their deltas, which servers label by index, by id, by both or not at all."""

import json
from dataclasses import dataclass, field
from typing import Any

from seamline import Call, Deltas
from seamline_http import BadReply

MAX_CALLS = 1000


@dataclass(slots=True)
class _Draft:
    id: str
    position: int
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    opaque: dict[str, Any] = field(default_factory=dict)
    reported: int = 0  # of the pieces

    def is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        return Call.parse(self.name, "".join(self.pieces)).error is None


class CallAssembler:
    def __init__(self, deltas: Deltas) -> None:
        self._report = deltas.arguments
        self._drafts: list[_Draft] = []
        self._latest: dict[tuple[int | None, str], _Draft] = {}  # by index and id, of which either may be absent

    def add(self, delta: Any) -> None:
        """Take one item of `tool_calls`, and report the piece of arguments that it holds."""
        if not isinstance(delta, dict) or not isinstance(function := delta.get("function") or {}, dict):
            raise BadReply("a tool call that is not an object", delta)
        index = delta["index"] if isinstance(delta.get("index"), int) else None
        call_id, name = str(delta.get("id") or ""), str(function.get("name") or "")
        arguments, extra = function.get("arguments"), delta.get("extra_content")
        piece = "" if arguments is None else arguments if isinstance(arguments, str) else json.dumps(arguments)
        if not (call_id or name or piece or extra):
            return

        draft = self._latest.get((index, call_id))
        if draft is None and piece and not name:  # some servers make up a new id or index for each delta
            open_draft = self._latest.get((index, "")) or self._latest.get((None, ""))
            draft = open_draft if open_draft and not open_draft.is_whole() else None
        if draft is None or (name and draft.name not in ("", name) and (draft.pieces or index is None)):
            draft = self._begin(index, call_id)
        elif piece.lstrip().startswith("{") and draft.is_whole():
            so_far = "".join(draft.pieces)
            if so_far == "{}" and not name:  # it was a placeholder
                draft.pieces.clear()
                draft.reported = 0
            elif so_far == piece and (call_id or index is not None):  # the finished call, sent again
                piece = ""
            elif name or not draft.id:
                draft, name = self._begin(index, call_id), name or draft.name

        if name != draft.name:  # a name may come in pieces, or whole in each delta
            draft.name += name
        if piece:
            draft.pieces.append(piece)
        if extra:
            draft.opaque["extra_content"] = extra
        self._latest[None, ""] = draft
        if draft.name and arguments is not None and draft.pieces != ["{}"]:
            self._flush(draft)
        else:  # the name may not be whole yet, and "{}" may be a placeholder
            self._report(piece)

    def finish(self) -> list[Call]:
        for draft in self._drafts:
            if draft.reported < len(draft.pieces) or not draft.pieces:
                self._flush(draft)
        return [Call.parse(draft.name, "".join(draft.pieces), draft.opaque or None) for draft in self._drafts]

    def _flush(self, draft: _Draft) -> None:
        self._report("".join(draft.pieces[draft.reported :]), index=draft.position, name=draft.name)
        draft.reported = len(draft.pieces)

    def _begin(self, index: int | None, call_id: str) -> _Draft:
        if len(self._drafts) == MAX_CALLS:
            raise BadReply(f"more than {MAX_CALLS} tool calls in one reply")
        draft = _Draft(call_id, len(self._drafts), opaque={"call_id": call_id} if call_id else {})
        self._drafts.append(draft)
        self._latest[index, call_id] = self._latest[index, ""] = self._latest[None, call_id] = draft
        return draft
