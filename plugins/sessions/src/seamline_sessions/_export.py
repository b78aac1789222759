"""A conversation as a document. What users, models and tools wrote never becomes part of its structure."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from seamline import Call, File, HostedUse, Image, Message, Reasoning, Text
from seamline import entries as e
from seamline.cli import printable
from seamline.journal import Letter, RunInfo, SessionInfo
from seamline_sessions._remarks import Section
from seamline_sessions._stored import Line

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


def has_several_speakers(lines: Iterable[Line]) -> bool:
    return len({line.speaker for line in lines} - {""}) > 1


def heading(line: Line, named: bool) -> str:
    """An aside has no number. Speakers are `named` where there is more than one."""
    message = line.message
    if result := message.result:
        what = f"{'error' if result.is_error else 'result'} of {result.name}"
    else:
        notes = [message.author] * (message.author not in ("", message.role)) + ["draft"] * message.draft
        what = message.role + (f" ({', '.join(notes)})" if notes else "")
    who = f"{line.speaker}: " if named and line.speaker else ""
    return one_line(f"aside, {who}{what}" if line.aside else f"{line.number}. {who}{what}")


def line_text(line: Line, named: bool) -> str:
    return _section(heading(line, named), blocks(line.message))


def _section(title: str, labelled: Iterable[tuple[str, str]]) -> str:
    body = "\n".join(f"[{label}] {text}" if label else text for label, text in labelled)
    return "\n".join([title, *(f"    {line}" for line in printable(body).splitlines())])


def _sections(sections: Sequence[Section]) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each as a heading and labelled blocks."""
    named = has_several_speakers(line for line, _ in sections if line)
    for line, remarks in sections:
        if line is None:
            yield remarks[0].kind, [("", remarks[0].text)]
        else:
            notes = [("question" if remark.kind == "question" else "changed", remark.text) for remark in remarks]
            yield heading(line, named), [*blocks(line.message), *notes]


def as_text(info: SessionInfo, sections: Sequence[Section]) -> str:
    head = one_line(f"Session {info.session_id}: {info.metadata['title']}").removesuffix(":")
    return printable("\n\n".join([head, *(_section(*section) for section in _sections(sections))])) + "\n"


def as_markdown(info: SessionInfo, sections: Sequence[Section]) -> str:
    parts = [f"# {_inline(info.metadata['title'] or 'Session')}", f"Session {_inline(info.session_id)}"]
    for title, labelled in _sections(sections):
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


def as_data(info: SessionInfo, runs: Sequence[RunInfo], sections: Sequence[Section]) -> dict[str, Any]:
    lines = [line for line, _ in sections if line]
    return {
        "format": FORMAT,
        "session": vars(info),
        "runs": [vars(run) for run in runs],
        "messages": [_line_data(line) for line in lines if not line.aside],
        "asides": [{**_line_data(line), "after": line.number, "call_id": line.call_id} for line in lines if line.aside],
        "remarks": [vars(remark) for _, remarks in sections for remark in remarks],
    }


def _line_data(line: Line) -> dict[str, Any]:
    return {**json.loads(line.message.to_json()), "text": line.message.text, "speaker": line.speaker}


def records(entries: Sequence[e.Entry], letters: Sequence[Letter]) -> list[Any]:
    """What a session holds beside its messages: plugins' state and notes, steps, questions, answers and its inbox."""
    kinds = e.StateChanged | e.Recorded | e.StepFinished | e.Judged | e.Asked | e.Answered | e.Compacted | e.RunEnded
    kept = [entry for entry in entries if isinstance(entry, kinds)]
    said = [letter for letter in letters if letter.message or letter.answer is not None]
    return [json.loads(record.to_json()) for record in [*kept, *said]]
