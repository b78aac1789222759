"""Checking the requests that plugins alter. A request that none has altered is sound by construction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from seamline import entries as e
from seamline._engine.execution import Execution
from seamline._values.errors import PluginError
from seamline._values.messages import malformation, without_reasoning
from seamline._values.models import Request
from seamline._values.records import digest

Edits = tuple[tuple[str, Request], ...]


def edited(edits: Edits, plugin: str, old: Request, new: Request) -> Edits:
    """Refuses a malformed change, and lists one that touches the prompt."""
    if new.messages is not old.messages and (problem := malformation(new.messages)):
        raise PluginError(f"Plugin '{plugin}' made a malformed request, so nothing was sent: {problem}.")
    if new.tools is not old.tools and len({tool.name for tool in new.tools}) < len(new.tools):
        raise PluginError(f"Plugin '{plugin}' made a request with two tools of one name, so nothing was sent.")
    same = new.messages is old.messages and new.tools is old.tools and new.instructions == old.instructions
    return edits if same else (*edits, (plugin, new))


def _mark(request: Request, length: int) -> list[Any]:
    messages: Sequence[str] = request.messages.map("digest", lambda message, _: digest(message))
    return [length, digest(request.instructions, request.tools, "".join(messages[:length]))]


def check_prefix(ex: Execution, base: Request, edits: Edits, request: Request) -> Request:
    """If the request does not extend the last one, record who changed it and drop the reasoning that is now stale."""
    marks, outputs = ex.state.marks, {**dict(edits), "": request}
    last = marks.get("") or _mark(base, ex.state.sent)
    if last[0] and _mark(request, last[0]) != last:
        moved = [name for name, made in edits if _mark(made, marks.get(name, last)[0]) != marks.get(name, last)]
        ceased = [name for name in marks if name not in outputs]
        ex.note(e.PrefixChanged((moved or ceased or ["kernel"])[0]))
        outputs = {name: made.replace(messages=without_reasoning(made.messages)) for name, made in outputs.items()}
    ex.note(
        e.RequestAltered({name: _mark(made, len(made.messages)) for name, made in outputs.items()} if edits else {})
    )
    return outputs[""]
