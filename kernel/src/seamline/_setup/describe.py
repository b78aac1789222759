"""What an agent is made of, as JSON."""

from __future__ import annotations

import inspect
import json
import threading
from typing import TYPE_CHECKING, Any

from seamline import __version__
from seamline._engine.attempt import begin
from seamline._engine.execution import Execution, Tree
from seamline._engine.preparation import collect_tools
from seamline._engine.state import SessionState
from seamline._journals.memory import MemoryJournal
from seamline._plugins import discovery
from seamline._plugins.lifespans import opened
from seamline._plugins.plugin import Plugin
from seamline._plugins.policy import recordable
from seamline._plugins.wiring import Seam, plugin_class, resolve, wire
from seamline._values.errors import ConfigError, explain
from seamline._values.messages import Message
from seamline._values.models import Request, ToolSpec
from seamline._values.records import plain
from seamline.entries import MessageDecided, Prepared

if TYPE_CHECKING:
    from seamline._agent import Agent


def _tokens(text: str) -> int:
    """An estimate: four bytes a token."""
    return -(-len(text.encode(errors="replace")) // 4)


async def describe(agent: Agent[Any], connect: bool, unused: bool) -> dict[str, Any]:
    tree = Tree("describe", "describe", replaying=not connect, describing=True, thread=threading.get_ident())
    tree.journal = MemoryJournal()
    tree.lease = await tree.journal.acquire("", "describe")
    ex = Execution(agent, tree, "describe", "describe", SessionState())
    begin(ex, Message.user("(the prompt)"), None)
    parts = []
    async with opened(agent, unless=not connect):
        if agent.model and agent.model.partition(":")[0] not in (offered := await agent.providers()):
            raise discovery.unknown_prefix(agent.model, list(offered))
        for hook in ex.hooks("instructions"):
            try:
                if text := await hook.call({}, str):
                    parts.append({"plugin": hook.plugin, "text": text, "tokens": _tokens(text)})
            except Exception as error:  # as when it needs the deps of a real run
                parts.append({"plugin": hook.plugin, "text": "", "tokens": 0, "error": explain(error)})
        tools = await collect_tools(ex)
        ex.note(Prepared(None, tools))
        prompt = await _first_request(ex, parts, tools)
    return {
        "name": agent.name,
        "model": agent.model,
        "settings": agent.policy["settings"],
        "max_turns": agent.max_turns,
        "seams": [_seam(seam, agent) for seam in agent._seams.values()],
        "prompt": prompt,
        "tools": [{**plain(vars(t)), "tokens": _tokens(t.name + t.description + json.dumps(t.schema))} for t in tools],
        "instructions": parts,
        "plugins": [
            *(_active(name, plugin, agent) for name, plugin in agent.plugins.items()),
            *(_unused(name, agent) for name in discovery.installed("plugins") if unused and name not in agent.plugins),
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


def _active(name: str, plugin: Plugin, agent: Agent[Any]) -> dict[str, Any]:
    options, sources = recordable(plugin), agent._sources.get(id(plugin), {})
    wanted = {other: {_provider_of(item) for item in each.required()} for other, each in agent.plugins.items()}
    if name in ("agent", "output"):
        why = "built in"
    elif name not in agent._unconfigured or name in agent._given["plugins"]:
        why = sources.get("enabled", "Agent(plugins=...)")
    else:
        requirers = [other for other, names in wanted.items() if name in names]
        why = f"required by {', '.join(requirers)}" if requirers else "serves the model"
    return {
        **_row(name, "active", type(plugin), discovery.published_as(type(plugin))),
        "enabled_by": why,
        "options": options,
        "sources": {key: sources.get(key, "code") if key in plugin.model_fields_set else "default" for key in options},
    }


def _provider_of(requirement: str) -> str | None:
    return discovery.plugin_for(requirement[:-1]) if requirement.endswith(":") else requirement


def _seam(seam: Seam, agent: Agent[Any]) -> dict[str, Any]:
    """`order` has a reason for each hook that is not simply where the agent lists its plugin."""
    names, order = [hook.plugin for hook in seam.hooks], []
    for hook in seam.hooks:
        plugin, marks = agent.plugins[hook.plugin], getattr(hook.function, "seamline_hook", {})
        after = [*plugin.after, *(plugin.required() if seam.name == "lifespan" else ())]
        reasons = [mark for mark in ("tryfirst", "trylast") if marks.get(mark)]
        reasons += [f"before {other}" for other in plugin.before if other in names]
        reasons += [f"after {other}" for other in after if other in names]
        order += [{"plugin": hook.plugin, "why": ", ".join(reasons)}] if reasons else []
    return {"name": seam.name, "mode": seam.mode, "plugins": names, "declared_by": seam.plugin, "order": order}


async def _first_request(
    ex: Execution, parts: list[dict[str, Any]], tools: tuple[ToolSpec, ...]
) -> list[dict[str, Any]]:
    """A new session's first request, part by part, after `transform_context`. Guardrails and wrappers are not run."""
    for queued in list(ex.state.queue.values()):
        ex.note(MessageDecided(queued.id, admitted=True))
    shown = [("instructions", part["plugin"], part["text"]) for part in parts if part["text"].strip()]
    system = "\n\n".join(text for _, _, text in shown)
    request, authors = Request(ex.agent.model or "", system, ex.state.view, tools, ex.agent.settings), dict[int, str]()
    for hook in ex.hooks("transform_context"):
        try:
            changed = await hook.call({"request": request}, Request) or request
        except Exception as error:
            shown.append(("error", hook.plugin, explain(error)))
            continue
        if changed.instructions != request.instructions:
            kept = shown if changed.instructions.startswith(request.instructions) else []
            shown = [
                *kept,
                ("instructions", hook.plugin, changed.instructions[len(request.instructions) if kept else 0 :]),
            ]
        authors |= {id(item): hook.plugin for item in changed.messages if item not in request.messages}
        request = changed
    for tool in request.tools:
        declared = {"name": tool.name, "description": tool.description, "schema": tool.schema}
        shown.append(("tool", tool.plugin, json.dumps(declared, ensure_ascii=False)))
    shown += [(f"{m.role} message", authors.get(id(m), m.author), m.text) for m in request.messages]
    return [{"kind": kind, "plugin": plugin, "text": text, "tokens": _tokens(text)} for kind, plugin, text in shown]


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
