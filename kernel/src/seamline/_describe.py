"""What an agent is made of, as JSON."""

from __future__ import annotations

import inspect
import json
import threading
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from seamline import __version__
from seamline import _discovery as discovery
from seamline._attempt import begin
from seamline._errors import ConfigError, explain
from seamline._execution import Execution, Tree
from seamline._lifespans import opened
from seamline._memory import MemoryJournal
from seamline._messages import Message
from seamline._plugin import Plugin
from seamline._policy import recordable
from seamline._preparation import collect_tools
from seamline._records import plain
from seamline._state import SessionState
from seamline._wiring import plugin_class, resolve, wire

if TYPE_CHECKING:
    from seamline._agent import Agent


def _tokens(text: str) -> int:
    """An estimate: four bytes a token."""
    return -(-len(text.encode(errors="replace")) // 4)


async def describe(agent: Agent[Any], connect: bool) -> dict[str, Any]:
    tree = Tree("describe", "describe", replaying=not connect, thread=threading.get_ident())
    tree.journal = MemoryJournal()
    tree.lease = await tree.journal.acquire("", "describe")
    ex = Execution(agent, tree, "describe", "describe", SessionState())
    begin(ex, Message.user("describe"), None)
    parts = []
    async with opened(agent) if connect else nullcontext():
        if agent.model and agent.model.partition(":")[0] not in (offered := await agent.providers()):
            raise discovery.unknown_prefix(agent.model, list(offered))
        for hook in ex.hooks("instructions"):
            try:
                if text := await hook.call({}, str):
                    parts.append({"plugin": hook.plugin, "text": text, "tokens": _tokens(text)})
            except Exception as error:  # as when it needs the deps of a real run
                parts.append({"plugin": hook.plugin, "text": "", "tokens": 0, "error": explain(error)})
        tools = await collect_tools(ex)
    return {
        "name": agent.name,
        "model": agent.model,
        "settings": agent._policy["settings"],
        "seams": [
            {"name": s.name, "mode": s.mode, "plugins": [hook.plugin for hook in s.hooks], "declared_by": s.plugin}
            for s in agent._seams.values()
        ],
        "tools": [{**plain(vars(t)), "tokens": _tokens(t.name + t.description + json.dumps(t.schema))} for t in tools],
        "instructions": parts,
        "plugins": [
            *(_active(name, plugin) for name, plugin in agent.plugins.items()),
            *(_unused(name, agent) for name in discovery.installed("plugins") if name not in agent.plugins),
        ],
    }


def _row(name: str, status: str, cls: type | None, point: Any) -> dict[str, Any]:
    own = cls is not None and cls.__module__.startswith("seamline.")
    return {
        "name": name,
        "distribution": point.dist.name if point else "seamline-kernel" if own else None,
        "version": discovery.version(point) if point else __version__ if own else None,
        "status": status,
        "summary": inspect.cleandoc(cls.__doc__ or "").partition("\n")[0] if cls else "",
    }


def _active(name: str, plugin: Plugin) -> dict[str, Any]:
    return {**_row(name, "active", type(plugin), discovery.published_as(type(plugin))), "options": recordable(plugin)}


def _unused(name: str, agent: Agent[Any]) -> dict[str, Any]:
    """The only way to learn that a plugin is broken is to import it, and to register it if it needs no options."""
    point = discovery.installed("plugins")[name][0]
    try:
        cls = plugin_class(name, agent.folder)
        if not any(info.is_required() for info in cls.model_fields.values()):
            wire(resolve([cls.model_construct()], agent.folder, {}))
    except ConfigError as error:
        return {**_row(name, "broken", None, point), "error": explain(error)}
    return _row(name, "installed", cls, point)
