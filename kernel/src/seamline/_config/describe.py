"""What an agent is made of, as JSON."""

from __future__ import annotations

import inspect
import json
from collections.abc import Mapping
from typing import Any

from seamline import __version__
from seamline._agent.agent import Agent
from seamline._config.preview import Preview, preview
from seamline._seams import discovery
from seamline._seams.plugin import roles_of
from seamline._seams.policy import recordable
from seamline._seams.resolution import Resolution, plugin_class, required_role
from seamline._seams.wiring import Seam, Wiring
from seamline._values.errors import ConfigError, explain
from seamline._values.json_values import plain

Row = dict[str, Any]


async def describe(agent: Agent[Any], sources: Mapping[int, Mapping[str, str]], connect: bool, unused: bool) -> Row:
    """`sources` says, by a plugin's id(), which layers of the agent file set its options."""
    first = await preview(agent.blueprint, connect)
    instructions = [_with_tokens(plugin=part.plugin, text=part.text) for part in first.instructions]
    for plugin, error in first.errors.get("instructions", ()):
        instructions.append(_with_tokens(plugin=plugin, text="", error=error))
    tools = []
    for spec in first.tools:
        tools.append({**plain(vars(spec)), "tokens": _tokens(spec.name + spec.description + json.dumps(spec.schema))})
    plugins = [_active(name, agent.wiring, sources.get(id(plugin), {})) for name, plugin in agent.plugins.items()]
    if unused:
        plugins += [_unused(name, agent) for name in discovery.installed("plugins") if name not in agent.plugins]
    return {
        "name": agent.name,
        "model": agent.model,
        "settings": agent.policy["settings"],
        "max_turns": agent.max_turns,
        "seams": [_seam(seam, agent.wiring) for seam in agent.wiring.seams.values()],
        "prompt": _prompt(first),
        "tools": tools,
        "instructions": instructions,
        "plugins": plugins,
    }


def _tokens(text: str) -> int:
    """An estimate: four bytes a token, rounded up."""
    return (len(text.encode(errors="replace")) + 3) // 4


def _with_tokens(**row: str) -> Row:
    return {**row, "tokens": _tokens(row["text"])}


def _prompt(first: Preview) -> list[Row]:
    """The first request part by part, each with the plugin that put it there."""
    parts = [("instructions", part.plugin, part.text) for part in first.instructions]
    authors: dict[int, str] = {}
    for plugin, before, after in first.changes:
        if not after.instructions.startswith(before.instructions):
            parts = [("instructions", plugin, after.instructions)]
        elif after.instructions != before.instructions:
            parts.append(("instructions", plugin, after.instructions.removeprefix(before.instructions)))
        authors.update({id(message): plugin for message in after.messages if message not in before.messages})
    parts += [("error", plugin, error) for plugin, error in first.errors.get("transform_context", ())]
    if first.request:
        for spec in first.request.tools:
            declared = {"name": spec.name, "description": spec.description, "schema": spec.schema}
            parts.append(("tool", spec.plugin, json.dumps(declared, ensure_ascii=False)))
        for message in first.request.messages:
            parts.append((f"{message.role} message", authors.get(id(message), message.author), message.text))
    return [_with_tokens(kind=kind, plugin=plugin, text=text) for kind, plugin, text in parts]


def _seam(seam: Seam, wiring: Wiring) -> Row:
    """`order` has a reason for each hook that is not simply where the agent lists its plugin."""
    names = [hook.plugin for hook in seam.hooks]
    order = []
    for hook in seam.hooks:
        plugin = wiring.plugins[hook.plugin]
        after = list(plugin.after)
        if seam.info.name == "lifespan":
            after += plugin.required()
        reasons = [mark for mark in ("tryfirst", "trylast") if getattr(hook.info, mark)]
        for word, roles in (("before", plugin.before), ("after", after)):
            reasons += [f"{word} {other}" for role in roles for other in wiring.with_role(role) if other in names]
        if reasons:
            order.append({"plugin": hook.plugin, "why": ", ".join(reasons)})
    info = seam.info
    return {"name": info.name, "mode": info.mode, "plugins": names, "declared_by": seam.declared_by, "order": order}


def _plugin_row(name: str, status: str, cls: type | None, point: Any) -> Row:
    row: Row = {"name": name, "distribution": None, "version": None, "status": status, "summary": ""}
    if point:
        row.update(distribution=point.dist.name, version=discovery.version(point))
    elif cls and cls.__module__.startswith("seamline."):
        row.update(distribution="seamline-kernel", version=__version__)
    if cls:
        row["summary"] = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
    return row


def _active(name: str, wiring: Wiring, sources: Mapping[str, str]) -> Row:
    plugin = wiring.plugins[name]
    options = recordable(plugin)
    set_by = dict.fromkeys(options, "default")
    set_by.update({key: sources.get(key, "code") for key in options if key in plugin.model_fields_set})
    return {
        **_plugin_row(name, "active", type(plugin), discovery.published_as(type(plugin))),
        "enabled_by": _enabled_by(name, wiring, sources),
        "options": options,
        "sources": set_by,
    }


def _enabled_by(name: str, wiring: Wiring, sources: Mapping[str, str]) -> str:
    if name not in wiring.enabled:
        return "built in"
    if name in wiring.listed:
        return sources.get("enabled", "Agent(plugins=...)")
    roles = roles_of(wiring.plugins[name])
    requirers = [
        other for other, plugin in wiring.plugins.items() if roles & set(map(required_role, plugin.required()))
    ]
    if requirers:
        return f"required by {', '.join(requirers)}"
    return "serves the model"


def _unused(name: str, agent: Agent[Any]) -> Row:
    """The only way to learn that a plugin is broken is to import it, and to wire it if it needs no options."""
    point = discovery.installed("plugins")[name][0]
    try:
        cls = plugin_class(name, agent.folder)
        if not any(info.is_required() for info in cls.model_fields.values()):
            Wiring({}, Resolution([cls.model_construct()], (), agent.folder, {}).enabled, {})
    except ConfigError as error:
        return {**_plugin_row(name, "broken", None, point), "error": explain(error)}
    return _plugin_row(name, "installed", cls, point)
