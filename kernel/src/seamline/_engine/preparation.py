"""Collecting a run's instructions and tools."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from seamline import entries as e
from seamline._engine.execution import Execution, Offer
from seamline._seams.dispatch import collect
from seamline._seams.policy import differences
from seamline._values.errors import ConfigError, PolicyChanged
from seamline._values.json_values import scrub
from seamline._values.models import ToolSpec


async def prepare(ex: Execution) -> str:
    """Record the run's instructions and tools, and give its system prompt. A resumed run keeps its instructions."""
    state = ex.state
    parts = state.instructions
    if not state.run.prepared:
        found = await collect(ex.hooks("instructions"), {}, str)
        parts = tuple(e.Instruction(hook.plugin, ex.hide(scrub(text))) for hook, text in found if text.strip())
    tools = tuple(spec for _, spec in (await collect_tools(ex)).values())
    if not state.run.prepared or tools != state.tools:
        culprit = _who_changed(state.instructions, parts) or _who_changed(state.tools, tools)
        if culprit and state.sent:
            ex.writer.note(e.PrefixChanged(culprit))
        new_parts = None if parts == state.instructions else parts
        new_tools = None if tools == state.tools else tools
        ex.writer.note(e.Prepared(new_parts, new_tools))
    return "\n\n".join(part.text for part in parts)


def _who_changed(old: Sequence[Any], new: Sequence[Any]) -> str | None:
    """The plugin behind the first difference that the model would see."""
    for before, after in zip_longest(old, new):
        if _as_sent(before) != _as_sent(after):
            is_new = after and after not in old
            return str((after if is_new else before or after).plugin)
    return None


def _as_sent(item: object) -> object:
    if isinstance(item, ToolSpec):
        return item.name, item.description, item.schema, item.strict
    return item


async def collect_tools(ex: Execution) -> dict[str, Offer]:
    """The run's tools by name, collected once for each attempt."""
    if ex.offers is not None:
        return ex.offers
    offers: dict[str, Offer] = {}
    for hook in ex.hooks("tools"):
        items = await hook.call({}, Iterable)
        if items is None:
            items = ex.shared.source.tools(ex.id, hook.plugin)
        for item in items:
            tool, spec = offer(ex, item, hook.plugin)
            if spec.name in offers:
                rivals = f"Plugins '{offers[spec.name][1].plugin}' and '{hook.plugin}'"
                raise ConfigError(f"{rivals} both provide the tool '{spec.name}'. Disable or rename one of them.")
            offers[spec.name] = tool, spec
    if ex.state.run.prepared and not ex.shared.request.allow_changed:
        upgraded = ex.blueprint.policy.upgraded_since(ex.state.configured)
        old = {spec.name: _as_compared(spec, upgraded) for spec in ex.state.tools}
        new = {spec.name: _as_compared(spec, upgraded) for _, spec in offers.values()}
        changes = list(differences(old, new, "tools"))
        if changes:
            raise PolicyChanged(changes)
    ex.offers = offers
    return offers


def _as_compared(spec: ToolSpec, upgraded: set[str]) -> dict[str, Any]:
    """A plugin's new version may reword a tool or give it more parameters. If it means more, it changes `version`."""
    if spec.plugin in upgraded:
        spec = spec.replace(description="", schema={})
    return vars(spec)


def offer(ex: Execution, item: object, plugin: str) -> Offer:
    tool = ex.blueprint.as_tool(item)
    return tool, tool.spec.replace(plugin=plugin)
