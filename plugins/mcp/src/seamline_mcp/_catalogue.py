"""What a server offers, as declarations that providers accept."""

from __future__ import annotations

import hashlib
import json
import logging
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote

import mcp_types as types
from mcp import ClientSession, MCPError

from seamline import ToolSpec
from seamline_mcp._failures import Unreachable
from seamline_mcp._options import Server

MAX_PAGES = 200
MAX_TOOLS = 2_000
MAX_SCHEMA_DEPTH = 64
MAX_DESCRIPTION_CHARS = 10_000
VERSION_PREFIX = "mcp:"
log = logging.getLogger("seamline.mcp")

Kind = Literal["tool", "list_resources", "read_resource", "list_prompts", "get_prompt"]
_TEXT = {"type": "string"}
_BUILT_IN: dict[Kind, tuple[str, dict[str, Any]]] = {
    "list_resources": ("List the resources and URI templates of {}.", {}),
    "read_resource": ("Read a resource of {}.", {"properties": {"uri": _TEXT}, "required": ["uri"]}),
    "list_prompts": ("List the prompts of {}.", {}),
    "get_prompt": (
        "Get a prompt of {}, filled in with its arguments.",
        {
            "properties": {"name": _TEXT, "arguments": {"type": "object", "additionalProperties": _TEXT}},
            "required": ["name"],
        },
    ),
}


@dataclass(frozen=True)
class Entry:
    """A declaration, and what a call to it means. The spec's `version` is a digest of the server's definition."""

    spec: ToolSpec
    kind: Kind
    original: str


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


async def pages(name: str, fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    """All the items of a listing. A cursor that comes again ends it, and a server that lacks the method has none."""
    items: list[Any] = []
    cursor, seen = None, set[str]()
    for _ in range(MAX_PAGES):
        try:
            page = await fetch(params=None if cursor is None else types.PaginatedRequestParams(cursor=cursor))
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and cursor is None and error.message != "Not Found":
                return []
            raise
        items += getattr(page, field)
        if not (cursor := page.next_cursor) or cursor in seen:
            return items
        seen.add(cursor)
    log.warning("MCP server '%s' lists more than %d pages of %s. The rest are left out.", name, MAX_PAGES, field)
    return items


async def extras(server: Server, session: ClientSession) -> list[Kind]:
    """The built-in tools that are worth their tokens. Many servers declare resources and prompts, and have none."""

    async def has(fetch: Callable[[], Awaitable[Any]], field: str) -> bool:
        try:
            page = await fetch()
        except (MCPError, ValueError):
            return False
        return bool(getattr(page, field) or page.next_cursor)

    can, kinds = session.server_capabilities or types.ServerCapabilities(), list[Kind]()
    if (server.resources and can.resources) and (
        await has(session.list_resources, "resources")
        or await has(session.list_resource_templates, "resource_templates")
    ):
        kinds += ["list_resources", "read_resource"]
    if server.prompts and can.prompts and await has(session.list_prompts, "prompts"):
        kinds += ["list_prompts", "get_prompt"]
    return kinds


def catalogue(name: str, server: Server, listed: list[types.Tool], kinds: list[Kind]) -> dict[str, Entry]:
    """By the names that the model sees, in their order, so that the server's own order cannot move the prompt."""
    tools = {tool.name: tool for tool in reversed(listed) if server.offers(tool.name)}
    if len(tools) > MAX_TOOLS:
        raise Unreachable(f"it offers more than {MAX_TOOLS:,} tools. Choose some with include.")
    if unmatched := [p for p in server.include if not re.search(r"[*?[]", p) and p not in {*tools, *kinds}]:
        log.warning("MCP server '%s' offers no tool %s. Check include.", name, ", ".join(map(repr, unmatched)))
    names, entries = _names(name, list(tools)), {}
    for original, tool in tools.items():
        try:
            entries[names[original]] = Entry(_declare(names[original], tool, server.trusted), "tool", original)
        except ValueError as error:
            log.warning("MCP server '%s': the tool %.100r is left out, since %s.", name, original, error)
    for kind in filter(server.offers, kinds):
        description, schema = _BUILT_IN[kind]
        shown = f"{name}__mcp_{kind}" if f"{name}__{kind}" in entries else f"{name}__{kind}"
        own = types.Tool(
            name=kind,
            description=description.format(f"the server '{name}'"),
            input_schema=schema,
            annotations=types.ToolAnnotations(read_only_hint=True),
        )
        entries.setdefault(shown, Entry(_declare(shown, own, server.trusted), kind, kind))
    return dict(sorted(entries.items()))


def _names(server: str, originals: list[str]) -> dict[str, str]:
    """A name that is too long, or that meets another once it is made safe, ends in a digest of the original."""
    safe = {original: f"{server}__{re.sub(r'[^A-Za-z0-9_-]', '_', original)}" for original in originals}
    uses = Counter(safe.values())
    return {
        original: name
        if len(name) <= 64 and (uses[name] == 1 or name == f"{server}__{original}")
        else f"{name[:55]}_{digest(original)[:8]}"
        for original, name in safe.items()
    }


def _declare(name: str, tool: types.Tool, trusted: bool) -> ToolSpec:
    hints = (tool.annotations if trusted else None) or types.ToolAnnotations()
    effects: Any = ["read"] if hints.read_only_hint else ["write"] if hints.destructive_hint is False else None
    if effects and hints.open_world_hint is not False:
        effects.append("network")
    description, schema = tool.description or tool.title or "", _schema(tool.input_schema)
    definition = tool.model_dump(include={"name", "description", "input_schema", "output_schema", "annotations"})
    return ToolSpec(
        name,
        description if len(description) <= MAX_DESCRIPTION_CHARS else description[:MAX_DESCRIPTION_CHARS] + " [cut]",
        schema,
        effects=effects and tuple(sorted(effects)),
        replay="idempotent" if hints.read_only_hint or hints.idempotent_hint else "never",
        version=VERSION_PREFIX + digest(definition),
    )


def _schema(root: dict[str, Any]) -> dict[str, Any]:
    """An object's schema. References stay, recursive ones too; one that leads nowhere, or outside, is dropped."""

    def target(reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            return None
        node: Any = root
        for key in (unquote(part).replace("~1", "/").replace("~0", "~") for part in reference.split("/")[1:]):
            node = {str(i): item for i, item in enumerate(node)} if isinstance(node, list) else node
            node = node.get(key) if isinstance(node, dict) else None
        return node

    def mend(node: Any, depth: int) -> Any:
        if depth > MAX_SCHEMA_DEPTH:
            raise ValueError(f"its schema is nested more than {MAX_SCHEMA_DEPTH} deep")
        if isinstance(node, list):
            return [mend(item, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        dangling = isinstance(reference := node.get("$ref"), str) and target(reference) is None
        return {key: mend(value, depth + 1) for key, value in node.items() if not (dangling and key == "$ref")}

    schema: dict[str, Any] = mend(root, 0)
    if isinstance(reference := schema.pop("$ref", None), str) and isinstance(found := target(reference), dict):
        schema = {key: value for key, value in mend(found, 0).items() if key != "$ref"} | schema
    properties = schema.get("properties")
    return schema | {"type": "object", "properties": properties if isinstance(properties, dict) else {}}
