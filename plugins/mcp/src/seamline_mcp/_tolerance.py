"""One item that breaks the protocol's schema costs only itself. The SDK would refuse the whole reply."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from seamline.cli import printable

log = logging.getLogger("seamline.mcp")
_LISTS = {
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
    "prompts/get": "messages",
    "resources/read": "contents",
    "tools/call": "content",
}


class Tolerance:
    """The SDK's middleware for one link. It warns once of each item."""

    def __init__(self, server: str, redact: Callable[[str], str]) -> None:
        self._server = server
        self._redact = redact
        self._told: set[str] = set()

    async def __call__(self, message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        reply = await call_next(message)
        field = _LISTS.get(message.method)
        items = reply.get(field) if field else None
        if not field or not isinstance(items, list) or (field == "content" and all(map(_is_text, items))):
            return reply

        def problem_with(some: list[Any]) -> str | None:
            try:
                validate_server_result(message.method, message.context.protocol_version, {**reply, field: some})
                if field == "content":  # the check above lets it pass for a request for input
                    types.CallToolResult.model_validate({"content": some}, by_name=False)
            except ValidationError as error:
                details = error.errors()
                first = next((detail for detail in details if field in detail["loc"]), details[0])
                return f"{first['loc'][-1]}: {first['msg']}"
            return None

        if not problem_with(items) or problem_with([]):  # in the second case it is no item's fault
            return reply
        kept = []
        for item in items:
            problem = problem_with([item])
            if not problem:
                kept.append(item)
                continue
            stand_in = _stand_in(field, item)
            is_mended = stand_in is not None and not problem_with([stand_in])
            if is_mended:
                kept.append(stand_in)
            self._warn(field, item, problem, is_mended and field == "tools")
        return {**reply, field: kept}

    def _warn(self, field: str, item: Any, problem: str, is_mended: bool) -> None:
        name = item.get("name") or item.get("type") if isinstance(item, dict) else None
        text = printable(self._redact(f"{name!r:.100} among its {field} does not follow the protocol ({problem})"))
        if text not in self._told:
            self._told.add(text)
            log.warning("MCP server '%s': %s. It is %s.", self._server, text, "repaired" if is_mended else "left out")


def _is_text(block: Any) -> bool:
    return isinstance(block, dict) and block.keys() == {"type", "text"} and isinstance(block["text"], str)


def _stand_in(field: str, item: Any) -> Any:
    """What can take a bad item's place, or None."""
    if field == "content":
        return {"type": "text", "text": "[Left out: content that does not follow the protocol.]"}
    if field != "tools" or not isinstance(item, dict):
        return None
    # Servers often leave out the type of a schema without parameters. The output schema and hints can be done without.
    schema = item.get("inputSchema") or {}
    if not isinstance(schema, dict):
        return None
    described = {"description": item["description"]} if isinstance(item.get("description"), str) else {}
    schema = {key: value for key, value in schema.items() if value is not None}
    return {"name": item.get("name"), **described, "inputSchema": {"type": "object", **schema}}
