"""Sizes without a tokenizer. A unit is about a token; `Gauge` learns each model's rate of exchange."""

from __future__ import annotations

import json
import weakref
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from seamline import Call, File, HostedUse, Image, Message, ModelInfo, Request, ToolResult, ToolSpec, Transcript
from seamline_attachments import estimate_tokens

IMAGE = 1000
_FRAME = 4  # around each message, call and tool
_tools: dict[int, int] = {}  # by id, for as long as each declaration lives
_files: dict[int, int] = {}  # the same for files


def of_text(text: str) -> int:
    """Four ASCII characters make a unit, and so does one Chinese character."""
    if text.isascii():
        return (len(text) + 3) // 4
    return (3 * len(text.encode(errors="replace")) - len(text) + 7) // 8


def attachments(message: Message) -> list[File | Image]:
    parts = message.result.content if message.result else message.parts
    return [part for part in parts if isinstance(part, File | Image)]


async def measure_files(view: Transcript, get_info: Callable[[], Awaitable[ModelInfo]]) -> None:
    """A file's size depends on its text, which takes time to read. So this comes before any other measuring."""
    by_message = view.map("compaction.attachments", lambda message, _: attachments(message))
    for part in chain.from_iterable(filter(None, by_message)):
        if isinstance(part, File) and id(part) not in _files:
            _files[id(part)] = await estimate_tokens(part, await get_info())
            weakref.finalize(part, _files.pop, id(part), None)


def _of_part(part: Any) -> int:
    if isinstance(part, File):
        return _files[id(part)]
    if isinstance(part, HostedUse):  # what goes back to the model is the provider's own record, with the pages it read
        return _FRAME + of_text(part.input + part.output if part.opaque is None else json.dumps(part.opaque))
    if isinstance(part, Image):
        return IMAGE
    if isinstance(part, Call):
        return _FRAME + of_text(part.name + json.dumps(part.arguments, ensure_ascii=False))
    if isinstance(part, ToolResult):
        return _FRAME + sum(map(_of_part, part.content))
    return of_text(part.text)


def of_message(message: Message) -> int:
    return _FRAME + sum(map(_of_part, message.parts))


def of_messages(messages: Iterable[Message]) -> int:
    return sum(map(of_message, messages))


def of_each(view: Transcript) -> Sequence[int]:
    return view.map("compaction.size", lambda message, _: of_message(message))


def _of_tool(tool: ToolSpec) -> int:
    if (size := _tools.get(id(tool))) is None:
        text = tool.name + tool.description + json.dumps(tool.schema, ensure_ascii=False)
        size = _tools[id(tool)] = 3 * _FRAME + of_text(text)
        weakref.finalize(tool, _tools.pop, id(tool), None)
    return size


def of_preamble(request: Request) -> int:
    """The instructions and tools, which no compaction can shorten."""
    return of_text(request.instructions) + sum(map(_of_tool, request.tools))


def of_request(request: Request) -> int:
    return of_preamble(request) + sum(of_each(request.messages))


def head(text: str, units: int) -> str:
    """A start of the text that takes at most `units`, and nearly that many."""
    text = text[: max(units, 0) * 4]
    while text and (size := of_text(text)) > units:
        text = text[: min(len(text) * units // size, len(text) - 1)]
    return text


def tail(text: str, units: int) -> str:
    return head(text[: -max(units, 0) * 4 - 1 : -1], units)[::-1]


def fair_share(sizes: Sequence[int], total: int) -> int:
    """The largest cap under which the sizes add up to at most `total`."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := total // (len(sizes) - index)):
            return max(share, 0)
        total -= size
    return max(sizes, default=0)
