"""Checking the requests that plugins alter against what the session has sent. One that none altered needs no check."""

from __future__ import annotations

from typing import Any

from seamline import entries as e
from seamline._journal.writer import Writer
from seamline._values.errors import PluginError
from seamline._values.messages import without_reasoning
from seamline._values.models import Request
from seamline._values.records import digest
from seamline._values.transcript import Transcript, malformation

Edits = tuple[tuple[str, Request], ...]
"""Each plugin that changed a request's prompt, with the request as it left that plugin."""


def with_edit(edits: Edits, plugin: str, old: Request, new: Request) -> Edits:
    """The edits, with this change if it touches the prompt. A malformed change is refused."""
    if new.messages is old.messages and new.tools is old.tools and new.instructions == old.instructions:
        return edits
    problem = new.messages is not old.messages and malformation(new.messages)
    if problem:
        raise PluginError(f"Plugin '{plugin}' made a malformed request, so nothing was sent: {problem}.")
    if len({tool.name for tool in new.tools}) < len(new.tools):
        raise PluginError(f"Plugin '{plugin}' made a request with two tools of one name, so nothing was sent.")
    return (*edits, (plugin, new))


def _mark(request: Request, length: int) -> list[Any]:
    """The length and digest of a request's first messages, with its instructions and tools."""
    messages = request.messages.map("digest", lambda message, _: digest(message))
    return [length, digest(request.instructions, request.tools, "".join(messages[:length]))]


def _extends(request: Request, mark: list[Any]) -> bool:
    return _mark(request, mark[0]) == mark


def check_prefix(writer: Writer, base: Request, edits: Edits, request: Request) -> Request:
    """The request to send. If it does not extend the last one, record who changed it, and drop stale reasoning."""
    marks = writer.state.marks
    versions = {**dict(edits), "": request}
    last_sent = marks.get("") or _mark(base, writer.state.sent)
    if last_sent[0] and not _extends(request, last_sent):
        changed = [plugin for plugin, edited in edits if not _extends(edited, marks.get(plugin, last_sent))]
        stopped_editing = [plugin for plugin in marks if plugin not in versions]
        culprits = [*changed, *stopped_editing, "kernel"]
        writer.note(e.PrefixChanged(culprits[0]))
        for plugin, version in versions.items():
            versions[plugin] = version.replace(messages=Transcript(map(without_reasoning, version.messages)))
    new_marks = {}
    if edits:
        new_marks = {plugin: _mark(version, len(version.messages)) for plugin, version in versions.items()}
    writer.note(e.RequestAltered(new_marks))
    return versions[""]
