"""What `kernel plugins show` tells of one plugin."""

from __future__ import annotations

import inspect
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from seamline import Agent, BrokenPlugin, hooks_of, seams_of
from seamline.cli import installed
from seamline_devkit._installed import plugin_class, reason, required_options
from seamline_devkit._option_schema import option_schema


def facts(name: str) -> dict[str, Any]:
    cls = plugin_class(name)
    dist, schema = installed("plugins")[name][0].dist, option_schema(name, cls)
    hooks = {hook.seam for hook in hooks_of(cls)}
    declared = sorted(seams_of(cls.seams), key=lambda seam: seam.name) if cls.seams else []
    tools, unknown = [], None
    if needs := required_options(cls):
        unknown = f"They depend on {', '.join(needs)}."
    else:
        try:
            agent: Agent[Any] = Agent(plugins=[name])
            tools = (
                [tool for tool in agent.describe(unused=False)["tools"] if tool["plugin"] == name]
                if "tools" in hooks
                else []
            )
        except BrokenPlugin:
            raise
        except Exception as error:
            unknown = reason(error)
    return {
        "name": name,
        "distribution": dist and dist.name,
        "version": dist and dist.version,
        "summary": inspect.cleandoc(cls.__doc__ or "").partition("\n")[0],
        "requires": list(cls.require),
        "options": list(_options(schema, schema.get("$defs", {}))),
        "seams": sorted(hooks),
        "declares": [{"name": seam.name, "mode": seam.mode} for seam in declared],
        "tools": tools,
        "tools_unknown": unknown if "tools" in hooks else None,
    }


def _options(table: dict[str, Any], defined: dict[str, Any], *above: str) -> Iterator[dict[str, Any]]:
    for name, node in table.get("properties", {}).items():
        yield {
            "name": ".".join([*above, name]),
            "type": _kind(node, defined),
            "required": name in table.get("required", ()),
            "default": node.get("default"),
            "description": node.get("description", ""),
        }
        for key, place in _tables_in(node):
            rest = {other: value for other, value in defined.items() if other != key}  # a table may hold its own kind
            yield from _options(defined.get(key, {}), rest, *above, name + place)


def _tables_in(node: Any, place: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        if "$ref" in node:
            yield node["$ref"].rpartition("/")[2], place
        for inner in node.get("anyOf") or node.get("oneOf") or ():
            yield from _tables_in(inner, place)
        yield from _tables_in(node.get("additionalProperties"), f"{place}.NAME")
        yield from _tables_in(node.get("items"), f"{place}[]")


def _kind(node: dict[str, Any], defined: dict[str, Any]) -> str:
    if "$ref" in node:
        return _kind(defined.get(node["$ref"].rpartition("/")[2], {"type": "object"}), {})
    if "not" in node:
        return "Python object"
    if choices := node.get("enum") or ("const" in node and [node["const"]]):
        return " | ".join(map(json.dumps, choices))
    if kinds := node.get("anyOf") or node.get("oneOf"):
        return " | ".join(dict.fromkeys(_kind(inner, defined) for inner in kinds if inner.get("type") != "null"))
    if node.get("type") == "array":
        return f"list of {_kind(node['items'], defined)}" if node.get("items") else "list"
    if node.get("type") == "object":
        inner = node.get("additionalProperties")
        return f"table of {_kind(inner, defined)}" if isinstance(inner, dict) else "table"
    return {"password": "secret", "path": "path"}.get(node.get("format", ""), str(node.get("type", "any")))


def render(found: dict[str, Any]) -> str:
    lines = [f"{found['name']} ({found['distribution']} {found['version']})", *_wrap(found["summary"], 0)]
    if found["requires"]:
        lines += _wrap(f"Requires: {', '.join(found['requires'])}", 0)
    lines += ["", "Options" if found["options"] else "Options: none"]
    for option in found["options"]:
        default = "" if option["default"] is None else f" = {json.dumps(option['default'], ensure_ascii=False)}"
        lines += _wrap(f"{option['name']}: {option['type']}{' (required)' if option['required'] else default}", 2, 8)
        lines += _wrap(option["description"], 6)
    lines += ["", "Seams that it can fill", *_wrap(", ".join(found["seams"]) or "none", 2)]
    if found["declares"]:
        lines += ["", "Seams that it declares", *(f"  {seam['name']} ({seam['mode']})" for seam in found["declares"])]
    lines += ["", "Tools, with the default options"]
    for tool in found["tools"]:
        lines += [f"  {tool['name']}", *_wrap(tool["description"].partition("\n")[0], 6)]
    if not found["tools"]:
        lines += _wrap(f"Unknown. {found['tools_unknown']}" if found["tools_unknown"] else "none", 2)
    return "\n".join(lines)


def _wrap(text: str, indent: int, hanging: int | None = None) -> list[str]:
    return textwrap.wrap(text, 80, initial_indent=" " * indent, subsequent_indent=" " * (hanging or indent))
