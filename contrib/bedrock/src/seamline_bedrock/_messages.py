"""A conversation, as the `messages` of Converse, whose roles must alternate.

Each message is encoded once, as a fragment that either adds blocks to the wire message before it or closes that
one and opens the next. So neighbours of one role, such as a turn's results, become one message by plain joining.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from seamline import Call, File, HostedUse, Image, Message, ModelError, Reasoning, Text, ToolResult
from seamline_bedrock._profiles import DOCUMENT_FORMATS
from seamline_http import dump_json, file_as_text, hosted_use_as_text, is_silent

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_IMAGE_FORMATS = {f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")}
_USER, _ASSISTANT = b'{"role":"user","content":[', b'{"role":"assistant","content":['
_FILLER = b'{"text":"(continued)"}]},'
_BRIDGE = b"]}," + _ASSISTANT + _FILLER + _USER
"""Parts a turn's results from what may not share their message."""
Json = dict[str, Any]


class Style(NamedTuple):
    """All that the encoding of a message depends on, beside the conversation."""

    model: str
    family: str
    origin: str | None
    """A digest of the tools and instructions, under which alone a signature holds. None if none may go back."""
    has_tools: bool
    """A request without tools may hold no call and no result, so there they are told in words."""
    hosted_tools: tuple[str, ...]
    file_types: tuple[str, ...]
    cites: bool
    lead: str
    """The instructions, for a model that takes them only in the first message."""
    stale: int = 0
    """How many of the first messages go as if there were no `origin`."""


def fragment(messages: Sequence[Message], index: int, style: Style) -> bytes:
    message = messages[index]
    if is_silent(message):
        return b""
    joint = _joint(messages, index, style)
    if message.role == "assistant":
        if index < style.stale:
            style = style._replace(origin=None)
        return joint + dump_json(_reply(message, style))[1:-1]
    if message.result is None:
        return joint + dump_json(_content(message.parts, index, style) or [{"text": "(empty)"}])[1:-1]
    if not style.has_tools:
        label = {"text": f"[{'Error' if message.is_error else 'Result'} of {message.result.name}:]"}
        return joint + dump_json([label, *_content(message.result.content, index, style)])[1:-1]
    return joint + dump_json(_result(message.result, index, style)) + _after_results(messages, index, style)


def _joint(messages: Sequence[Message], index: int, style: Style) -> bytes:
    replying = messages[index].role == "assistant"
    before = index - 1
    while before >= 0 and is_silent(messages[before]):
        before -= 1
    if before < 0:
        opening = _USER + dump_json({"text": style.lead}) + b"," if style.lead else _USER
        return opening + _FILLER + _ASSISTANT if replying else opening
    if (messages[before].role == "assistant") != replying:
        return b"]}," + (_ASSISTANT if replying else _USER)
    if style.has_tools and _needs_own_turn(messages[index], style):
        while before > 0 and (is_silent(messages[before]) or _may_join_results(messages[before], style)):
            before -= 1
        if messages[before].role == "tool":
            return _BRIDGE
    return b","


def _may_join_results(message: Message, style: Style) -> bool:
    """Claude and Nova take text and images beside results. Most other models take nothing."""
    is_light = not any(isinstance(part, File) for part in message.parts)
    return message.role == "user" and is_light and style.family in ("claude", "nova")


def _needs_own_turn(message: Message, style: Style) -> bool:
    return message.role == "user" and not _may_join_results(message, style)


def _content(parts: Iterable[object], index: int, style: Style) -> list[Json]:
    blocks: list[Json] = []
    for number, part in enumerate(parts):
        if isinstance(part, Text) and part.text.strip():
            blocks.append({"text": part.text})
        elif isinstance(part, Image):
            if part.media_type not in _IMAGE_FORMATS:
                raise ModelError(f"{style.model} takes only PNG, JPEG, GIF and WebP. Convert the image.", "unsupported")
            blocks.append({"image": {"format": _IMAGE_FORMATS[part.media_type], "source": {"bytes": part.data}}})
        elif isinstance(part, File) and part.media_type not in style.file_types:
            blocks.append({"text": file_as_text(part)})
        elif isinstance(part, File):
            # A document needs text in its message, and a cache point may not follow it at once.
            blocks += [_document(part, f"{index}-{number}", style), {"text": f"[Attached: {part.name or 'a file'}]"}]
    return blocks


def _document(file: File, place: str, style: Style) -> Json:
    """A document's name must differ from every other's, and may hold few kinds of character."""
    words = re.findall(r"[A-Za-z0-9()-]+", file.name[:150]) or ["attachment"]
    name = f"{' '.join(words)} [{place}]"
    document = {"name": name, "format": DOCUMENT_FORMATS[file.media_type], "source": {"bytes": file.data}}
    if style.cites and file.media_type == "application/pdf":  # without citations, Claude sees no picture in it
        return {"document": {**document, "citations": {"enabled": True}}}
    return {"document": document}


def file_named(title: str, messages: Sequence[Message]) -> str:
    """The name of the file that was sent under a citation's title."""
    place = re.search(r"\[(\d{1,9})-(\d{1,9})\]$", title)
    if place is None or int(place[1]) >= len(messages):
        return title
    message = messages[int(place[1])]
    parts: Sequence[object] = message.result.content if message.result else message.parts
    found = parts[int(place[2]) : int(place[2]) + 1]
    return found[0].name if found and isinstance(found[0], File) else title


def _goes_in_result(block: Json, style: Style) -> bool:
    return "text" in block or style.family == "claude" or (style.family == "nova" and "image" in block)


def _result(result: ToolResult, index: int, style: Style) -> Json:
    blocks = _content(result.content, index, style)
    content = [block for block in blocks if _goes_in_result(block, style)]
    if len(content) < len(blocks):
        content.append({"text": "[Its attachments follow the results.]"})
    encoded: Json = {"toolUseId": result.call_id, "content": content or [{"text": "(no output)"}]}
    if result.is_error and style.family in ("claude", "nova"):
        encoded["status"] = "error"
    elif result.is_error:
        encoded["content"].insert(0, {"text": "Error:"})
    return {"toolResult": encoded}


def _after_results(messages: Sequence[Message], index: int, style: Style) -> bytes:
    """After a turn's last result, a message with the attachments that could not go inside the results."""
    start = index
    while messages[start - 1].role == "tool":
        start -= 1
    if index - start + 1 < len(messages[start - 1].calls):
        return b""
    following: list[Json] = []
    for place in range(start, index + 1):
        result = messages[place].result
        assert result
        attachments = [block for block in _content(result.content, place, style) if not _goes_in_result(block, style)]
        if attachments:
            following += [*attachments, {"text": f"[That was attached by result {result.call_id}, of {result.name}.]"}]
    return _BRIDGE + dump_json(following)[1:-1] if following else b""


def _reply(message: Message, style: Style) -> list[Json]:
    blocks: list[Json] = []
    for part in message.parts:
        kept = part.opaque if message.model == style.model and isinstance(part.opaque, dict) else {}
        if isinstance(part, Text) and part.text.strip():
            blocks.append({"text": part.text})
        elif isinstance(part, Call) and style.has_tools:
            name = _NOT_IN_NAMES.sub("_", part.name[:64]) or "unnamed"  # a model can invent a name that is refused
            blocks.append({"toolUse": {"toolUseId": part.id, "name": name, "input": part.arguments}})
        elif isinstance(part, Call):
            blocks.append({"text": f"[Called {part.name} with {json.dumps(part.arguments, ensure_ascii=False)}]"})
        elif isinstance(part, Reasoning) and style.origin and kept.get("origin") == style.origin:
            if "data" in kept:
                blocks.append({"reasoningContent": {"redactedContent": kept["data"]}})
            else:
                signed = {"text": part.text, "signature": kept["signature"]}
                blocks.append({"reasoningContent": {"reasoningText": signed}})
        elif isinstance(part, HostedUse):
            intact = kept.get("blocks") if style.origin and part.tool in style.hosted_tools else None
            blocks += intact or [{"text": hosted_use_as_text(part)}]
    while "reasoningContent" in blocks[-1]:  # a message may not end in thinking
        blocks.pop()
    return blocks
