"""Messages as clients get them, with what plugins' renderers show for their parts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import seamline
from seamline_frontend import Block, Extensions, Markdown, as_json
from seamline_sessions import Line, Sessions, StoredRun


class MessageCursor:
    """A position in the messages of a run that is being read. `next` is the conversation's index of the next one."""

    def __init__(self, run: StoredRun, extensions: Extensions, first: int, next: int) -> None:
        self._run = run
        self._extensions = extensions
        self._first = first
        self.next = next

    @classmethod
    async def of(cls, run: StoredRun, sessions: Sessions, extensions: Extensions, next: int = 0) -> MessageCursor:
        earlier = await sessions.transcript(run.session_id, before=run.run_id)
        return cls(run, extensions, earlier[-1].number if earlier else 0, next)

    def take(self, may_give_reply: Callable[[Line, int], bool] = lambda line, place: True) -> Iterator[dict[str, Any]]:
        """The messages that are new. It stops before a reply that, at its place in the run, may not be given yet."""
        for line in self._run.lines(after=self._first, since=self.next + 1):
            if line.aside:
                continue
            if line.message.role == "assistant" and not may_give_reply(line, line.number - 1 - self._first):
                return
            self.next = line.number
            yield message_json(line, self._extensions)


def message_json(line: Line, extensions: Extensions) -> dict[str, Any]:
    message = line.message
    parts = []
    for part in message.parts:
        content: list[Block] | None = None
        if isinstance(part, seamline.Call):
            content = extensions.render_call(part)
        elif isinstance(part, seamline.ToolResult):
            stored = line.run.calls.get(part.call_id)
            content = extensions.render_result(stored.call, part) if stored else None
        elif isinstance(part, seamline.Text) and message.role == "assistant":
            text = extensions.render_reply(part.text)
            content = None if text == part.text else [Markdown(text)]
        parts.append(_part_json(part) | shown(content))
    who = {"role": message.role, "author": message.author, "speaker": line.speaker, "path": line.path}
    return {"index": line.number - 1, **who, "draft": message.draft, "parts": parts}


def shown(content: list[Block] | None) -> dict[str, Any]:
    """The field for what a renderer gave. It is left out where none had anything to say."""
    return {} if content is None else {"shown": as_json(content)}


def citation_json(citation: seamline.Citation) -> dict[str, str]:
    return {"url": citation.url, "title": citation.title, "quote": citation.quote}


def _part_json(part: object) -> dict[str, Any]:
    """A part's `opaque` is its provider's, and stays on the server."""
    match part:
        case seamline.Text() if part.citations:
            return {"type": "text", "text": part.text, "citations": [citation_json(c) for c in part.citations]}
        case seamline.Text() | seamline.Reasoning():
            return {"type": part.type, "text": part.text}
        case seamline.Image():
            return {"type": "image", "media_type": part.media_type, "data": part.data}
        case seamline.File():
            return {"type": "file", "name": part.name, "media_type": part.media_type, "data": part.data}
        case seamline.HostedUse():
            return {"type": "hosted_use", "tool": part.tool, "input": part.input, "output": part.output}
        case seamline.Call():
            return {"type": "call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case seamline.ToolResult():
            named = {"call_id": part.call_id, "name": part.name, "is_error": part.is_error}
            return {"type": "result", **named, "content": [_part_json(item) for item in part.content]}
    raise TypeError(f"{type(part).__name__} is not a part of a message.")
