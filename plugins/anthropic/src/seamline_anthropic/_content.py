"""One message's parts, as blocks."""

import base64
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from seamline import Call, File, HostedUse, Image, Message, ModelError, Reasoning, Text
from seamline_anthropic._hosted import DECLARATIONS, blocks_of
from seamline_anthropic._images import objection
from seamline_anthropic._profiles import Profile
from seamline_http import hosted_use_as_text

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
Block = dict[str, Any]


@dataclass(frozen=True)
class Style:
    """All that the encoding of a message depends on, beside the conversation."""

    model: str
    profile: Profile
    server: str
    origin: str
    """A digest of the server, tools and instructions. A signature holds only under the same three."""
    hosted_tools: tuple[str, ...]
    cites: bool
    stale: int = 0
    """From so many of the first messages, nothing that the server signed or encrypted goes back."""


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def prompt_blocks(message: Message, style: Style) -> list[Block]:
    """Of a user's message or a tool's result."""
    result = message.result
    if result is None:
        return _content(message.parts, style) or [text_block("(empty)")]
    content = _content(result.content, style) or [text_block("(no output)")]
    block: Block = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
    if result.is_error:
        block["is_error"] = True
    return [block]


def _content(parts: Iterable[object], style: Style) -> list[Block]:
    blocks = []
    for part in parts:
        if isinstance(part, Text) and part.text.strip():
            blocks.append(text_block(part.text))
        elif isinstance(part, Image):
            if why := objection(part, style.profile):
                raise ModelError(f"An image cannot go to {style.model}: {why}. Send one that fits.", "unsupported")
            blocks.append({"type": "image", "source": _in_base64(part)})
        elif isinstance(part, File):
            blocks.append(_document(part, style))
    return blocks


def _in_base64(part: Image | File) -> Block:
    return {"type": "base64", "media_type": part.media_type, "data": part.data}


def _document(file: File, style: Style) -> Block:
    if file.media_type not in style.profile.info.file_types:
        raise ModelError(f"{style.model} cannot read {file.media_type}. Send the file as text.", "unsupported")
    source = _in_base64(file)
    if file.media_type != "application/pdf":
        source = {"type": "text", "media_type": "text/plain", "data": _text_of(file)}
    block: Block = {"type": "document", "source": source, "title": _title(file)}
    if style.cites:
        block["citations"] = {"enabled": True}
    return block


def _text_of(file: File) -> str:
    try:
        return base64.b64decode(file.data).decode("utf-8-sig")
    except ValueError:
        raise ModelError(f"{_title(file)!r} is not text in UTF-8. Save it in that encoding.", "unsupported") from None


def _title(file: File) -> str:
    return file.name[:500] or "attachment"


def reply_blocks(messages: Sequence[Message], index: int, style: Style, withheld: Collection[str]) -> list[Block]:
    """Of a reply that is not silent. The blocks of hosted tools whose ids are `withheld` do not go back."""
    message = messages[index]
    is_own = message.model == style.model and index >= style.stale
    blocks = []
    for part in message.parts:
        kept = part.opaque if is_own and isinstance(part.opaque, dict) else {}
        same_server = kept.get("server") == style.server
        if isinstance(part, Text) and part.text.strip():
            blocks.append(text_block(part.text))
            if same_server and (citations := _returnable(kept["citations"], messages, index, style)):
                blocks[-1]["citations"] = citations
        elif isinstance(part, Call):
            name = _NOT_IN_NAMES.sub("_", part.name[:64]) or "unnamed"  # a model can invent a name that is refused
            blocks.append({"type": "tool_use", "id": part.id, "name": name, "input": part.arguments})
        elif isinstance(part, Reasoning) and kept.get("origin") == style.origin:
            if "data" in kept:
                blocks.append({"type": "redacted_thinking", "data": kept["data"]})
            else:
                blocks.append({"type": "thinking", "thinking": part.text, "signature": kept["signature"]})
        elif isinstance(part, HostedUse):
            intact = []
            if same_server and _are_offered(message, style):
                intact = [block for block in blocks_of(part) if _id_of(block) not in withheld]
            blocks += intact or [text_block(hosted_use_as_text(part))]
    while blocks[-1]["type"] in ("thinking", "redacted_thinking"):  # a message may not end in thinking
        blocks.pop()
    return blocks


def _id_of(block: Block) -> object:
    return block.get("tool_use_id") or block.get("id")


def _are_offered(message: Message, style: Style) -> bool:
    """Whether the request has each hosted tool that the reply used. Their blocks go back together or not at all."""
    used = {part.tool for part in message.parts if isinstance(part, HostedUse)}
    return all(tool in style.hosted_tools for tool in used & DECLARATIONS.keys())


def _returnable(citations: list[Block], messages: Sequence[Message], index: int, style: Style) -> list[Block]:
    """The citations whose sources are still in the request. One of a document finds it by its number."""
    titles = []
    if style.cites and any("document_index" in citation for citation in citations):
        for message in messages[:index]:
            parts = message.result.content if message.result else message.parts
            titles += [_title(part) for part in parts if isinstance(part, File)]
    documents = list(enumerate(titles))
    returnable = []
    for citation in citations:
        if "encrypted_index" in citation and "web_search" in style.hosted_tools:
            returnable.append(citation)
        elif (citation.get("document_index"), citation.get("document_title")) in documents:
            returnable.append({name: value for name, value in citation.items() if name != "file_id"})
    return returnable
