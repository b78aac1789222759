"""Messages as clients get them, with what plugins' renderers show for their parts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import seamline
from seamline.entries import Recorded
from seamline.journal import Journal
from seamline_frontend import Block, Extensions, Markdown, as_json
from seamline_sessions import Line, StoredCall, StoredSession


class MessageCursor:
    """A position in the messages of a run that is being read. `next` is the conversation's index of the next one."""

    def __init__(
        self, journal: Journal, tenant: str, stored: StoredSession, run_id: str, extensions: Extensions, next: int = 0
    ) -> None:
        self._journal = journal
        self._tenant = tenant
        self._stored = stored
        self._run_id = run_id
        self._extensions = extensions
        earlier = stored.lines(before=run_id)
        self._first = earlier[-1].number if earlier else 0
        self.next = next

    async def read(self) -> None:
        await self._stored.catch_up(self._journal, tenant=self._tenant)

    def take(self, may_give_reply: Callable[[Line, int], bool] = lambda line, place: True) -> Iterator[dict[str, Any]]:
        """The messages that are new. It stops before a reply that, at its place in the run, may not be given yet."""
        run = next((run for run in reversed(self._stored.own_runs) if run.run_id == self._run_id), None)
        for line in run.lines(after=self._first, since=self.next + 1) if run else ():
            if line.aside:
                continue
            if line.message.role == "assistant" and not may_give_reply(line, line.number - 1 - self._first):
                return
            self.next = line.number
            yield message_json(line, self._extensions)


def messages_json(lines: Sequence[Line], extensions: Extensions) -> list[dict[str, Any]]:
    """The conversation's messages among these lines. Each names the work in the background that followed it."""
    messages: list[dict[str, Any]] = []
    for line in lines:
        if not line.aside:
            messages.append(message_json(line, extensions))
            continue
        aside = {"run_id": line.run_id, "path": line.path, "call_id": line.call_id}
        if messages and aside not in messages[-1]["asides"]:
            messages[-1]["asides"].append(aside)
    return messages


def message_json(line: Line, extensions: Extensions) -> dict[str, Any]:
    message = line.message
    parts = []
    for part in message.parts:
        content: list[Block] | None = None
        stored: StoredCall | None = None
        more: dict[str, str] = {}
        if isinstance(part, seamline.Call):
            stored = line.run.calls.get(part.id)
            content = extensions.render_call(part)
        elif isinstance(part, seamline.ToolResult):
            stored = line.run.calls.get(part.call_id)
            content = extensions.render_result(stored.call, part) if stored else None
            more = _change(line, stored)
        elif isinstance(part, seamline.Text) and message.role == "assistant":
            text = extensions.render_reply(part.text)
            content = None if text == part.text else [Markdown(text)]
        parts.append(part_json(part) | _decisions(stored) | more | shown(content))
    who = {"role": message.role, "author": message.author, "speaker": line.speaker, "path": line.path}
    place = {"index": line.number - 1, "run_id": line.run_id}
    return {**place, **who, "draft": message.draft, "parts": parts, "asides": []}


def _decisions(stored: StoredCall | None) -> dict[str, Any]:
    """The fields for the approvals that a call has had, and for its arguments if somebody changed them."""
    if stored is None:
        return {}
    fields: dict[str, Any] = {"changed_arguments": stored.arguments} if stored.changes else {}
    approvals = [
        {"approved": bool(asked.answer), "by": asked.answer.by, "detail": asked.question.detail}
        for asked in stored.questions
        if asked.answer is not None and asked.question.kind == "approval"
    ]
    if approvals:
        fields["approvals"] = approvals
    return fields


def _change(result: Line, stored: StoredCall | None) -> dict[str, str]:
    """The field for a diff that the call's tool recorded while it ran."""
    if stored is None or stored.position is None:
        return {}
    run = result.run
    for entry in reversed(run.entries[stored.position - run.start : result.position - run.start]):
        match entry:
            case Recorded(data={"diff": str(diff), "call_id": stored.call.id}):
                return {"diff": diff}
    return {}


def shown(content: list[Block] | None) -> dict[str, Any]:
    """The field for what a renderer gave. It is left out where none had anything to say."""
    return {} if content is None else {"shown": as_json(content)}


def citation_json(citation: seamline.Citation) -> dict[str, str]:
    return {"url": citation.url, "title": citation.title, "quote": citation.quote}


def part_json(part: object) -> dict[str, Any]:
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
            named = {"call_id": part.call_id, "name": part.name, "is_error": part.is_error, "outcome": part.outcome}
            return {"type": "result", **named, "content": [part_json(item) for item in part.content]}
    raise TypeError(f"{type(part).__name__} is not a part of a message.")
