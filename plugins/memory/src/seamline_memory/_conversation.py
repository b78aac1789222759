"""The part of a run that is fit to keep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from seamline import Message, Run
from seamline.entries import Judged

PASSAGE = 1_000


async def spoken(run: Run, start: int) -> list[str]:
    """What the user said and the model answered, in passages. `run.messages` holds only what the guardrails passed.

    Calls, their results and the words beside them are left out. So is all of a run in which the model tried to forget
    something or was not allowed to remember it, since its words would bring that back.
    """
    messages = run.messages[start:]
    if any(call.name == "forget" for message in messages for call in message.calls) or await _refused(run, messages):
        return []
    said = [
        (message.role.capitalize(), message.text)
        for message in messages
        if (message.role == "user" and message.author == "user")
        or (message.role == "assistant" and not message.calls and not message.draft)
    ]
    return [f"{speaker}: {passage}" for speaker, text in said for passage in _passages(text)]


async def _refused(run: Run, messages: Sequence[Message]) -> bool:
    failed = {r.call_id for message in messages if (r := message.result) and r.is_error and r.name == "remember"}
    entries = await run.entries() if failed else ()
    return any(isinstance(entry, Judged) and entry.subject in failed and entry.objections for entry in entries)


def _passages(text: str) -> Iterator[str]:
    text, start = " ".join(text.split()), 0
    while start < len(text):
        end = start + PASSAGE
        if end < len(text):
            breaks = (text.rfind(mark, start + PASSAGE // 2, end) for mark in (". ", "。", " "))
            end = next((position + 1 for position in breaks if position >= 0), end)
        if passage := text[start:end].strip():
            yield passage
        start = end
