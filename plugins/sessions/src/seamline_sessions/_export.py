"""A conversation as a document. What users, models and tools wrote never becomes part of its structure."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from seamline import Call, File, HostedUse, Image, Message, Reasoning, Text
from seamline import entries as e
from seamline.cli import printable
from seamline.journal import Letter, RunInfo, SessionInfo
from seamline_sessions._remarks import Remark

FORMAT = 2
SOURCE = "source"  # the label of a citation
_WEB_ADDRESS = re.compile(r"https?://\S+")


def one_line(text: str, width: int | None = None) -> str:
    line = " ".join(text.split())
    return line if width is None or len(line) <= width else line[: width - 3] + "..."


def call_text(call: Call) -> str:
    if call.unparsed is not None:
        return f"{call.name} {call.unparsed}"
    return f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"


def blocks(message: Message) -> Iterator[tuple[str, str]]:
    """Each part as a label, which is empty for plain text, and its content."""
    for part in message.result.content if message.result else message.parts:
        match part:
            case Text() if part.text:
                yield "", part.text
            case Reasoning() if part.text:
                yield "reasoning", part.text
            case Call():
                yield "call", call_text(part)
            case Image():
                yield "image", _kind_and_size(part)
            case File():
                yield "file", f"{part.name} ({_kind_and_size(part)})" if part.name else _kind_and_size(part)
            case HostedUse():
                yield f"hosted {one_line(part.tool)}", "\n".join(filter(None, [part.input, part.output]))
    for citation in message.citations:
        yield SOURCE, one_line(f"{citation.title} {citation.url}")


def _kind_and_size(part: Image | File) -> str:
    return f"{part.media_type}, {len(part.data.rstrip('=')) * 3 // 4:,} bytes"


def heading(number: int, message: Message) -> str:
    if result := message.result:
        return one_line(f"{number}. {'error' if result.is_error else 'result'} of {result.name}")
    notes = [message.author] * (message.author not in ("", message.role)) + ["draft"] * message.draft
    return one_line(f"{number}. {message.role}" + (f" ({', '.join(notes)})" if notes else ""))


def message_text(number: int, message: Message) -> str:
    return _section(heading(number, message), blocks(message))


def _section(title: str, labelled: Iterable[tuple[str, str]]) -> str:
    body = "\n".join(f"[{label}] {text}" if label else text for label, text in labelled)
    return "\n".join([title, *(f"    {line}" for line in printable(body).splitlines())])


def _sections(messages: Sequence[Message], remarks: Sequence[Remark]) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each message and each act, as a heading and labelled blocks."""
    by_number = defaultdict[int, list[Remark]](list)
    for remark in remarks:
        by_number[remark.message].append(remark)
    for number in range(len(messages) + 1):
        if number:
            changes = [("changed", remark.text) for remark in by_number[number] if remark.kind != "act"]
            yield heading(number, messages[number - 1]), [*blocks(messages[number - 1]), *changes]
        yield from (("act", [("", remark.text)]) for remark in by_number[number] if remark.kind == "act")


def as_text(info: SessionInfo, messages: Sequence[Message], remarks: Sequence[Remark]) -> str:
    head = one_line(f"Session {info.session_id}: {info.metadata['title']}").removesuffix(":")
    return printable("\n\n".join([head, *(_section(*section) for section in _sections(messages, remarks))])) + "\n"


def as_markdown(info: SessionInfo, messages: Sequence[Message], remarks: Sequence[Remark]) -> str:
    parts = [f"# {_inline(info.metadata['title'] or 'Session')}", f"Session {_inline(info.session_id)}"]
    for title, labelled in _sections(messages, remarks):
        parts.append(f"## {_inline(title)}")
        for label, text in labelled:
            if label == SOURCE:
                parts.append(f"*source* {_link(text)}")
                continue
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            parts += [f"*{_inline(label)}*"] * bool(label) + [f"{fence}text\n{text}\n{fence}"]
    return printable("\n\n".join(parts)) + "\n"


def _link(source: str) -> str:
    """A source is its title and then its address. Only an address on the web becomes a link."""
    title, _, address = source.rpartition(" ")
    if not _WEB_ADDRESS.fullmatch(address):
        return _inline(source)
    return f"[{_inline(title or address)}]({quote(address, safe=':/?#@$&+,;=%')})"


def _inline(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#&|~!$@:]|(?<=www)\.", r"\\\g<0>", printable(one_line(text)))


def as_data(
    info: SessionInfo, runs: Sequence[RunInfo], messages: Sequence[Message], remarks: Sequence[Remark]
) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "session": vars(info),
        "runs": [vars(run) for run in runs],
        "messages": [{**json.loads(message.to_json()), "text": message.text} for message in messages],
        "remarks": [vars(remark) for remark in remarks],
    }


def records(entries: Sequence[e.Entry], letters: Sequence[Letter]) -> list[Any]:
    """What a session holds beside its messages: plugins' state and notes, steps, questions, answers and its inbox."""
    kinds = e.StateChanged | e.Recorded | e.StepFinished | e.Judged | e.Asked | e.Answered | e.Compacted | e.RunEnded
    kept = [entry for entry in entries if isinstance(entry, kinds)]
    said = [letter for letter in letters if letter.message or letter.answer is not None]
    return [json.loads(record.to_json()) for record in [*kept, *said]]
