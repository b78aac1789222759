"""Reading back, from the whole session, what has left the view."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from seamline import Image, Message, Text, ToolError, ToolResult
from seamline_compaction import _size as size

TOOL = "recall_tool_result"
HISTORY, KEPT = "history", "kept"
_LEAD = 200  # characters shown before a match


def pointer(name: str, offset: int = 0) -> str:
    return f'{TOOL}(call_id="{name}"' + (f", offset={offset})" if offset else ")")


def name_of(message: Message, session: Sequence[Message]) -> str:
    """What to ask for to get this message back."""
    if message.result:
        return message.result.call_id
    text = message.text
    found = (i for i in reversed(range(len(session))) if session[i].role == message.role and session[i].text == text)
    return next((f"message-{index}" for index in found), HISTORY)


def _history(session: Sequence[Message]) -> Iterator[str]:
    """Without the recalls, which would repeat the rest and match every search."""
    for index, message in enumerate(session):
        if result := message.result:
            if result.name != TOOL:
                yield f"[result of {result.name}, {result.call_id}] {result.text}"
            continue
        if message.text or message.role == "user":
            pictured = " (with an image)" if any(isinstance(part, Image) for part in message.parts) else ""
            yield f"[{message.role}, message-{index}]{pictured} {message.text}"
        for call in message.calls:
            if call.name != TOOL:
                yield f"[call of {call.name}, {call.id}] {json.dumps(call.arguments, ensure_ascii=False)}"


def look_up(name: str, session: Sequence[Message]) -> tuple[str, list[Image]]:
    if name == HISTORY:
        return "\n".join(_history(session)), []
    if (numbered := re.fullmatch(r"message-([0-9]{1,9})", name)) and int(numbered[1]) < len(session):
        message: Message | None = session[int(numbered[1])]
    else:
        message = next((m for m in reversed(session) if m.result and m.result.call_id == name), None)
    if message is None:
        raise ToolError(
            f"Nothing in this conversation has the id {name[:80]!r}. "
            f'Copy the id from the note that replaced the text, or use "{HISTORY}" for the whole conversation.'
        )
    parts = message.result.content if message.result else message.parts
    return message.text, [part for part in parts if isinstance(part, Image)]


def page(name: str, text: str, images: Sequence[Image], offset: int, search: str, units: int) -> ToolResult:
    """Images come with the first page."""
    if not 0 <= offset < max(len(text), 1):
        raise ToolError(f"The text has {len(text)} characters. Give an offset from 0 to {max(len(text) - 1, 0)}.")
    if search:
        if not (found := re.compile(re.escape(search), re.IGNORECASE).search(text, offset)):
            raise ToolError(f"{search[:80]!r} does not occur from offset {offset} on. Try other words, or no search.")
        offset = max(offset, found.start() - min(_LEAD, units // 4))
    shown = size.head(text[offset : offset + units * 4], units)
    if (end := offset + len(shown)) < len(text):
        shown += f"\n[Characters {offset} to {end} of {len(text)}. Next: {pointer(name, end)}]"
    return ToolResult((Text(shown), *(() if offset else images)))
