"""A turn's request, part by part."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seamline import Call, File, HostedUse, Image, Message, ToolResult, ToolSpec
from seamline import entries as e
from seamline_audit._explain.calls import Data, file_label


@dataclass(frozen=True)
class Sent:
    """What the journal says a request held, before any plugin altered it."""

    instructions: Sequence[e.Instruction]
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]


def _part(kind: str, author: str, text: str, name: str = "") -> Data:
    estimate = None if kind in ("image", "file") else -(-len((name + text).encode(errors="replace")) // 4)
    return {"kind": kind, "author": author, "name": name, "text": text, "estimated_tokens": estimate}


def preamble(sent: Sent) -> Iterator[Data]:
    for instruction in sent.instructions:
        yield _part("instruction", instruction.plugin, instruction.text)
    for tool in sent.tools:
        yield _part("tool", tool.plugin, f"{tool.description}\n{json.dumps(tool.schema)}", tool.name)


def message_parts(message: Message) -> Iterator[Data]:
    author = message.author or message.role
    for part in message.parts:
        if isinstance(part, Call):
            yield _part("call", author, json.dumps(part.arguments, ensure_ascii=False), part.name)
        elif isinstance(part, ToolResult):
            yield _part("result", author, part.text, part.name)
            yield from (_part("image", author, p.media_type, part.name) for p in part.content if isinstance(p, Image))
            yield from (_part("file", author, file_label(p), part.name) for p in part.content if isinstance(p, File))
        elif isinstance(part, File):
            yield _part("file", author, file_label(part))
        elif isinstance(part, HostedUse):
            yield _part("hosted", author, f"{part.input}\n{part.output}".strip(), part.tool)
        elif isinstance(part, Image):
            yield _part("image", author, part.media_type)
        else:
            yield _part(part.type, author, part.text)


def estimate(parts: Iterator[Data]) -> int:
    return sum(part["estimated_tokens"] or 0 for part in parts)


def itemise(sent: Sent, turn: Data) -> Data:
    """The parts with their tokens. The provider's count is shared out only if it counted just these parts."""
    parts: list[Data] = [{**part, "message": None, "role": "system"} for part in preamble(sent)]
    for number, message in enumerate(sent.messages, 1):
        parts += [{**part, "message": number, "role": message.role} for part in message_parts(message)]
    total, counted = estimate(iter(parts)), turn["context_tokens"]
    if turn["context_basis"] != "provider":
        obstacle = "the provider gave no count"
    elif turn["altered_by"]:
        obstacle = "the provider counted the altered request"
    elif any(part["estimated_tokens"] is None for part in parts):
        obstacle = "the provider's count includes images or files, which have no estimate"
    else:
        obstacle = "" if total else "the parts are empty"
    so_far = given = 0
    authors: dict[str, int] = {}
    for part in parts:
        part["tokens"] = part["estimated_tokens"]
        if not obstacle:  # rounding the running sum makes the parts add up to the count
            so_far += part["estimated_tokens"]
            part["tokens"] = round(so_far * counted / total) - given
            given += part["tokens"]
        authors[part["author"]] = authors.get(part["author"], 0) + (part["tokens"] or 0)
    scaling = f"not scaled: {obstacle}" if obstacle else f"scaled to add up to the provider's count of {counted:,}"
    return {
        "parts": parts,
        "tokens_by_author": dict(sorted(authors.items(), key=lambda item: -item[1])),
        "tokens_basis": "estimate" if obstacle else "scaled",
        "tokens_note": f"Tokens per part are estimates at four bytes a token, {scaling}.",
    }
