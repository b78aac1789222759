"""Tools that the server runs: their blocks as parts of a reply, and which of them can go back."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from seamline import HostedUse, Message

DECLARATIONS = {
    "web_search": {"type": "web_search_20250305", "name": "web_search"},
    "code_execution": {"type": "code_execution_20250825", "name": "code_execution"},
}
MAX_SHOWN_CHARS = 20_000
Json = dict[str, Any]


def declaration(name: str, cap: int | None) -> Json:
    """Only a search takes a cap on its uses."""
    if cap and name == "web_search":
        return {**DECLARATIONS[name], "max_uses": cap}
    return DECLARATIONS[name]


def is_hosted(kind: object) -> bool:
    """Whether a type of block is such a tool's use or result."""
    return isinstance(kind, str) and kind.endswith(("_tool_use", "_tool_result"))


def with_uses(items: Iterable[object], kept: Json) -> list[Any]:
    """The parts of a reply, with a HostedUse for each use among its blocks, and `kept` in the `opaque` of each.

    A result may come long after its use. Its block stays where it came, so that all go back in their order.
    """
    parts: list[Any] = []
    places: dict[str, int] = {}
    for item in items:
        if not isinstance(item, dict):
            parts.append(item)
            continue
        if "tool_use_id" not in item:
            places[str(item.get("id"))] = len(parts)
            parts.append(HostedUse(_tool_of(item), _input_of(item), "", {**kept, "blocks": [item]}))
            continue
        place = places.get(str(item["tool_use_id"]))
        if place is not None and isinstance(parts[-1], HostedUse):
            parts[place] = parts[place].replace(output=_output_of(item))
            parts[-1] = parts[-1].replace(opaque={**kept, "blocks": [*parts[-1].opaque["blocks"], item]})
        else:
            parts.append(HostedUse(_tool_of(item), "", _output_of(item), {**kept, "blocks": [item]}))
    return parts


def _tool_of(block: Json) -> str:
    name = str(block.get("name") or block["type"].removesuffix("_tool_result"))
    return "code_execution" if name.endswith("code_execution") else name


def _input_of(block: Json) -> str:
    given = block.get("input")
    if isinstance(given, dict) and len(given) == 1:  # a query, a command or a program
        [given] = given.values()
    return _shown(given)


def _output_of(block: Json) -> str:
    content = block.get("content")
    if isinstance(content, list) and all(isinstance(item, dict) and "url" in item for item in content):
        content = "\n".join([f"{item.get('title')}: {item['url']}" for item in content])
    elif isinstance(content, dict) and "error_code" in content:
        content = f"Failed: {content['error_code']}"
    elif isinstance(content, dict) and "stdout" in content:
        content = f"{content['stdout']}{content.get('stderr') or ''}"
    return _shown(content)


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:MAX_SHOWN_CHARS]


def blocks_of(part: object) -> Sequence[Json]:
    if isinstance(part, HostedUse) and isinstance(part.opaque, dict):
        return part.opaque.get("blocks") or ()
    return ()


def _ids(message: Message, field: str) -> set[str]:
    return {str(block[field]) for part in message.parts for block in blocks_of(part) if field in block}


def unpaired(message: Message) -> set[str]:
    """The ids of which the message has only the use, or only the result."""
    return _ids(message, "id") ^ _ids(message, "tool_use_id")


def paired_elsewhere(messages: Sequence[Message], index: int) -> set[str]:
    """Those of the message's unpaired ids that the server takes back. It refuses a request with any other.

    A use that comes with calls of the agent's tools is run once their results are in, and its own result begins the
    next reply. A user's message in between ends it for good.
    """
    message = messages[index]
    before = index - 1
    while before >= 0 and messages[before].role == "tool":
        before -= 1
    after = index + 1
    while after < len(messages) and messages[after].role == "tool":
        after += 1
    paired = set()
    if before >= 0 and messages[before].model == message.model:
        paired |= _ids(messages[before], "id")
    if after == len(messages):
        paired |= _ids(message, "id")
    elif messages[after].model == message.model:
        paired |= _ids(messages[after], "tool_use_id")
    return paired


def live_container(messages: Sequence[Message], model: str, server: str) -> str | None:
    """The container in which this model last ran code, with its files, unless it has expired."""
    for message in reversed(messages):
        for part in message.parts:
            if blocks_of(part) and message.model == model and part.opaque.get("server") == server:
                container = part.opaque.get("container") or {}
                if container.get("id"):
                    return str(container["id"]) if _is_future(container.get("expires_at")) else None
    return None


def _is_future(moment: object) -> bool:
    try:
        return datetime.fromisoformat(str(moment)) > datetime.now(UTC)
    except (ValueError, TypeError):
        return False
