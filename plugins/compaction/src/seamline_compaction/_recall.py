"""Reading back, from the whole session, what has left the view."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterator, Sequence

from seamline import File, HostedUse, Image, Message, Text, ToolError, ToolResult
from seamline_attachments import read, text_of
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
    gist = _gist(message)
    found = (index for index in reversed(range(len(session))) if _gist(session[index]) == gist)
    return next((f"message-{index}" for index in found), HISTORY)


def _gist(message: Message) -> tuple[object, ...]:
    return message.role, message.text, [part for part in message.parts if isinstance(part, File | Image | HostedUse)]


async def full_text(message: Message) -> str:
    """The text, and after it that of the files, the hosted tools' uses and the sources."""
    lines = [await text_of(message)]
    for part in message.parts:
        if isinstance(part, HostedUse):
            lines.append(f"[{part.tool}: {part.input}] {part.output}")
    for citation in message.citations:
        lines.append(f"[source: {citation.title} {citation.url}]")
    return "\n".join(filter(None, lines))


async def _history(session: Sequence[Message]) -> AsyncIterator[str]:
    """Without the recalls, which would repeat the rest and match every search."""
    for index, message in enumerate(session):
        if result := message.result:
            if result.name != TOOL:
                yield f"[result of {result.name}, {result.call_id}] {await full_text(message)}"
            continue
        text = await full_text(message)
        if text or message.role == "user":
            pictured = " (with an image)" if any(isinstance(part, Image) for part in message.parts) else ""
            yield f"[{message.role}, message-{index}]{pictured} {text}"
        for call in message.calls:
            if call.name != TOOL:
                yield f"[call of {call.name}, {call.id}] {json.dumps(call.arguments, ensure_ascii=False)}"


async def look_up(name: str, session: Sequence[Message]) -> tuple[str, list[File | Image]]:
    """The text, and the attachments that have none, such as images and scans."""
    if name == HISTORY:
        return "\n".join([line async for line in _history(session)]), []
    if (numbered := re.fullmatch(r"message-([0-9]{1,9})", name)) and int(numbered[1]) < len(session):
        message: Message | None = session[int(numbered[1])]
    else:
        message = next((m for m in reversed(session) if m.result and m.result.call_id == name), None)
    if message is None:
        raise ToolError(
            f"Nothing in this conversation has the id {name[:80]!r}. "
            f'Copy the id from the note that replaced the text, or use "{HISTORY}" for the whole conversation.'
        )
    textless = [part for part in size.attachments(message) if isinstance(part, Image) or not (await read(part)).text]
    return await full_text(message), textless


def page(name: str, text: str, attached: Sequence[File | Image], offset: int, search: str, units: int) -> ToolResult:
    """Attachments come with the first page."""
    if not 0 <= offset < max(len(text), 1):
        raise ToolError(f"The text has {len(text)} characters. Give an offset from 0 to {max(len(text) - 1, 0)}.")
    if search:
        if not (found := re.compile(re.escape(search), re.IGNORECASE).search(text, offset)):
            raise ToolError(f"{search[:80]!r} does not occur from offset {offset} on. Try other words, or no search.")
        offset = _start_before(text, found.start(), offset, min(_LEAD, units // 4))
    shown = size.head(text[offset : offset + units * 4], units)
    if (end := offset + len(shown)) < len(text):
        shown += f"\n[Characters {offset} to {end} of {len(text)}. If you need more: {pointer(name, end)}]"
    return ToolResult((Text(shown), *(() if offset else attached)))


def _start_before(text: str, match: int, offset: int, lead: int) -> int:
    """Where to start showing a match: at a line, else at a word, so that no label or word is cut in two."""
    earliest = match - lead
    if earliest <= offset:
        return offset
    line = text.rfind("\n", 0, earliest) + 1
    if line >= max(earliest - lead, offset):  # its start is near enough to show
        return line
    for boundary in "\n", " ":
        if (found := text.find(boundary, earliest, match)) >= 0:
            return found + 1
    return earliest
