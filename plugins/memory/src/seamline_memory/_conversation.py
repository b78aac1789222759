"""The part of a run that is fit to keep, and keeping it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta
from time import time

from anyio.to_thread import run_sync

from seamline import Message, Run
from seamline_memory._forgetting import CONVERSATION
from seamline_memory._items import Item, new_item
from seamline_memory._memories import Memories
from seamline_memory._traces import ASSISTANT, USER, giving_away

PASSAGE = 1_000


def outermost(run: Run) -> Run:
    """The run whose conversation is archived, also when a child does the remembering."""
    while run.parent:
        run = run.parent
    return run


def source_of(run: Run) -> str:
    return f"session:{outermost(run).session_id}"


def begin(run: Run, earlier_messages: int) -> None:
    """Note since when this conversation has been going on, and in which sessions: a fork inherits both."""
    state = run.session_state
    state.setdefault("since", 0 if earlier_messages else time())
    if source_of(run) not in state.setdefault("sources", []):
        state["sources"].append(source_of(run))


def note_saved(run: Run, memory: Item) -> None:
    outermost(run).state.setdefault("saved", {})[memory.id] = memory.scope


def spoken(run: Run, start: int) -> list[str]:
    """What the user said and the model answered, in passages. `run.messages` holds only what the guardrails passed.

    Calls, their results and the words beside them are left out. So is all of a run in which the model tried to forget
    something or was not allowed to remember it, since its words would bring that back.
    """
    messages = run.messages[start:]
    if any(map(_forbids_keeping, messages)):
        return []
    texts = []
    for message in messages:
        if message.role == "user" and message.author == "user":
            texts += [USER + passage for passage in _passages(message.text)]
        elif message.role == "assistant" and not message.calls and not message.draft:
            texts += [ASSISTANT + passage for passage in _passages(message.text)]
    return texts


def _forbids_keeping(message: Message) -> bool:
    result = message.result
    refused = result is not None and result.name == "remember" and result.outcome == "denied"
    return refused or any(call.name == "forget" for call in message.calls)


async def keep(run: Run, memories: Memories, texts: Sequence[str]) -> list[Item]:
    """Archive the passages that give away nothing that was forgotten, if the options say so, and give them."""
    options, library = memories._options, memories._library
    place, source = library.place(options.default_scope), source_of(run)
    since, sources = run.session_state["since"], list(run.session_state["sources"])
    saved = dict(run.state.get("saved", {}))
    expires = timedelta(days=options.archive_days) if options.archive_days else None

    def save() -> list[Item]:
        passages = [new_item(place, text, CONVERSATION, (), source, expires, False, apart=source) for text in texts]
        traces = library.forgetting.traces_since(since)
        barred = giving_away(traces, passages, sources)
        kept = [passage for passage in passages if passage not in barred]
        if not options.archive:
            return kept
        for id, scope in saved.items():
            library.forgetting.note_origin(id, scope, kept)
        library.index.put(place, kept)
        # Someone else may have forgotten a fact, and cleared the archive of it, just before that write.
        news = [trace for trace in library.forgetting.traces_since(since) if trace not in traces]
        late = giving_away(news, kept, sources)
        if late:
            library.index.erase([place], [passage.id for passage in late])
        return [passage for passage in kept if passage not in late]

    return await run_sync(save)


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
