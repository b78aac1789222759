"""From a server's replies to what the model sees. Whatever cannot be passed on is named."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import mcp_types as types

from seamline import ConfigError, File, Image, Text, ToolResult

MAX_ATTACHMENTS = 20
Part = Text | Image | File


def to_result(reply: types.CallToolResult | types.ReadResourceResult | types.GetPromptResult) -> ToolResult:
    if isinstance(reply, types.ReadResourceResult):
        several = len(reply.contents) > 1
        return _result(part for item in reply.contents for part in _resource(item, labelled=several))
    if isinstance(reply, types.GetPromptResult):
        return _result(part for said in reply.messages for part in (Text(f"[{said.role}]"), *_block(said.content)))
    parts = [part for block in reply.content for part in _block(block)]
    if reply.structured_content is not None and not _repeats(reply.structured_content, reply.content):
        parts.append(Text(json.dumps(reply.structured_content, ensure_ascii=False)))
    return _result(parts, bool(reply.is_error))


def to_listing(items: Iterable[Any]) -> ToolResult:
    shown = {"uri", "uri_template", "name", "description", "mime_type", "arguments"}
    lines = dict.fromkeys(item.model_dump_json(include=shown, exclude_none=True) for item in items)
    return ToolResult.of("\n".join(lines) or "There are none.")


def _result(parts: Iterable[Part], is_error: bool = False) -> ToolResult:
    kept, attachments = list[Part](), 0
    for part in parts:
        attachments += not isinstance(part, Text)
        if attachments <= MAX_ATTACHMENTS or isinstance(part, Text):
            kept.append(part)
    if attachments > MAX_ATTACHMENTS:
        more = attachments - MAX_ATTACHMENTS
        kept.append(Text(f"[Left out: {more} more images or files. A result holds at most {MAX_ATTACHMENTS}.]"))
    return ToolResult(tuple(kept) or (Text("[The server gave no content.]"),), is_error)


def _block(block: Any) -> list[Part]:
    match block:
        case types.TextContent():
            return [Text(block.text)]
        case types.ImageContent():
            return [_binary("an image", block.data, block.mime_type)]
        case types.AudioContent():
            return [_binary("audio", block.data, block.mime_type)]
        case types.EmbeddedResource():
            return _resource(block.resource, labelled=True)
        case types.ResourceLink():
            about = ": ".join(filter(None, (block.name, block.description)))
            return [Text(f"[Link to the resource {block.uri}] {about}")]
    return [Text(f"[Left out: content of the type {block.type}.]")]


def _resource(item: types.TextResourceContents | types.BlobResourceContents, labelled: bool) -> list[Part]:
    if isinstance(item, types.TextResourceContents):
        part: Part = Text(item.text)
    else:
        name = unquote(str(item.uri).partition("?")[0].rpartition("/")[2])
        part = _binary("data", item.blob, item.mime_type, name[:200])
    return [Text(f"[Resource {item.uri}]"), part] if labelled else [part]


def _binary(what: str, encoded: str, media_type: str | None, name: str = "") -> Part:
    """An image goes by its bytes, not by its label: providers refuse a request in which the two differ."""
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return Text(f"[Left out: {what} ({media_type}) that is not valid base64.]")
    kind = (media_type or "").partition(";")[0]
    if kind.startswith("text/") or kind.endswith(("json", "xml")):
        with suppress(UnicodeDecodeError):
            return Text(data.decode())
    with suppress(ConfigError):
        return Image.from_bytes(data)
    if data.startswith(b"%PDF-"):
        kind = "application/pdf"
    if not kind.startswith("image/"):
        with suppress(ConfigError):
            return File.from_bytes(data, kind or "application/octet-stream", name)
    size = f"{media_type or 'unknown type'}, {len(data):,} bytes"
    return Text(f"[Left out: {what} ({size}). A file may have 20 MB, and an image must be PNG, JPEG, GIF or WebP.]")


def _repeats(data: Any, content: list[Any]) -> bool:
    """Whether the content already says this. Servers often give both, the data wrapped in an object of one key."""
    if not content:
        return False
    texts = [block.text for block in content if isinstance(block, types.TextContent)]
    wrapped = [*data.values()] if isinstance(data, dict) and data.keys() in ({"result"}, {"content"}) else []
    if any(value in texts or value == texts for value in wrapped):
        return True
    parsed = [_parsed(text) for text in texts]
    if any(value in parsed or value == parsed for value in (data, *wrapped)):
        return True
    return [block.model_dump(by_alias=True, exclude_none=True) for block in content] in wrapped


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
