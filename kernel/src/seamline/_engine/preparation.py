"""Collecting a run's instructions and tools, once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from seamline import entries as e
from seamline._engine.execution import Execution
from seamline._plugins.dispatch import collect
from seamline._plugins.policy import differences
from seamline._tools import Tool
from seamline._values.errors import ConfigError, PolicyChanged
from seamline._values.models import ToolSpec
from seamline._values.records import scrub


def offer(item: Any, plugin: str) -> tuple[Tool[..., Any], ToolSpec]:
    made = item if isinstance(item, Tool) else Tool(item)
    return made, made.spec.replace(plugin=plugin)


async def collect_tools(ex: Execution) -> tuple[ToolSpec, ...]:
    if ex.tools is None:
        tools: dict[str, tuple[Tool[..., Any], ToolSpec]] = {}
        for hook in ex.hooks("tools"):
            if (items := await hook.call({}, Iterable)) is None:
                items = ex.tree.recording.tools(ex.id, hook.plugin) if ex.tree.recording else ()
            for made, spec in (offer(item, hook.plugin) for item in items):
                if spec.name in tools:
                    rivals = f"Plugins '{tools[spec.name][1].plugin}' and '{hook.plugin}'"
                    raise ConfigError(f"{rivals} both provide the tool '{spec.name}'. Disable or rename one of them.")
                tools[spec.name] = made, spec
        if ex.state.run.prepared and not ex.tree.allow_changed:
            old = {"tools": {spec.name: vars(spec) for spec in ex.state.tools}}
            if changes := list(differences(old, {"tools": {name: vars(spec) for name, (_, spec) in tools.items()}})):
                raise PolicyChanged(changes)
        ex.tools = tools
    return tuple(spec for _, spec in ex.tools.values())


async def prepare(ex: Execution) -> None:
    if ex.system_prompt is not None:
        return
    state, parts = ex.state, ex.state.instructions
    if not state.run.prepared:
        found = await collect(ex.hooks("instructions"), {}, str)
        parts = tuple(e.Instruction(hook.plugin, scrub(text)) for hook, text in found if text.strip())
    tools = await collect_tools(ex)
    if not state.run.prepared or tools != state.tools:
        if state.sent and (culprit := _changer(state.instructions, parts) or _changer(state.tools, tools)):
            ex.note(e.PrefixChanged(culprit))
        ex.note(e.Prepared(None if parts == state.instructions else parts, None if tools == state.tools else tools))
    ex.system_prompt = "\n\n".join(part.text for part in parts)


def _changer(old: Sequence[Any], new: Sequence[Any]) -> str | None:
    def seen(item: Any) -> object:
        return (item.name, item.description, item.schema, item.strict) if isinstance(item, ToolSpec) else item

    changed = (b if b and b not in old else a or b for a, b in zip_longest(old, new) if seen(a) != seen(b))
    return next((item.plugin for item in changed), None)
