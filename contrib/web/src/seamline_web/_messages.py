"""Messages as clients get them, with what plugins' renderers show for their parts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import seamline
from seamline_frontend import Block, Extensions, Markdown, as_json
from seamline_sessions import StoredRun


class MessageCursor:
    """A position in the messages of a run that is being read. `next` is the session's index of the next one."""

    def __init__(self, run: StoredRun, extensions: Extensions, next: int = 0) -> None:
        self._run = run
        self._extensions = extensions
        self.next = next

    def take(self, may_give_reply: Callable[[int], bool] = lambda index: True) -> Iterator[dict[str, Any]]:
        """The messages that are new. It stops before a reply for whose index `may_give_reply` is false."""
        if not self._run.entries:
            return
        state = self._run.state
        earlier_runs = [run.length for run in state.runs.values() if run is not state.run]
        self.next = max([self.next, *earlier_runs])
        while self.next < len(state.messages):
            index = self.next
            if state.messages[index].role == "assistant" and not may_give_reply(index):
                return
            self.next += 1
            yield message_json(state.messages, index, self._extensions)


def message_json(messages: Sequence[seamline.Message], index: int, extensions: Extensions) -> dict[str, Any]:
    message = messages[index]
    parts = []
    for part in message.parts:
        content: list[Block] | None = None
        if isinstance(part, seamline.Call):
            content = extensions.render_call(part)
        elif isinstance(part, seamline.ToolResult):
            call = _call_of(messages, index, part.call_id)
            content = extensions.render_result(call, part) if call else None
        elif isinstance(part, seamline.Text) and message.role == "assistant":
            text = extensions.render_reply(part.text)
            content = None if text == part.text else [Markdown(text)]
        parts.append(_part_json(part) | shown(content))
    return {"index": index, "role": message.role, "author": message.author, "draft": message.draft, "parts": parts}


def shown(content: list[Block] | None) -> dict[str, Any]:
    """The field for what a renderer gave. It is left out where none had anything to say."""
    return {} if content is None else {"shown": as_json(content)}


def _call_of(messages: Sequence[seamline.Message], index: int, call_id: str) -> seamline.Call | None:
    """A result's call is in the latest reply before it."""
    for earlier in reversed(range(index)):
        if messages[earlier].role == "assistant":
            return next((call for call in messages[earlier].calls if call.id == call_id), None)
    return None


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
