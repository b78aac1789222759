"""Letting messages in and text out."""

from __future__ import annotations

from collections.abc import Container

from seamline import entries as e
from seamline._engine.execution import Execution
from seamline._engine.model_calls import show
from seamline._engine.questions import judge
from seamline._values.records import digest
from seamline.events import MessageRefused, Reply


async def admit(ex: Execution, kinds: Container[str], *, only_one: bool = False) -> bool:
    """Move queued messages of these kinds into the conversation. True if any got in."""
    admitted = False
    while queued := await _next(ex, kinds):
        hooks = () if queued.kind == "note" else ex.hooks("input_guardrail")
        refusal = await judge(ex, hooks, {"message": queued.message}, queued.id, None)
        if refusal and queued.kind == "input":
            ex.stop(refusal)  # it stays queued, so that resuming meets the guardrails again
        ex.note(e.MessageDecided(queued.id, admitted=not refusal))
        if refusal:
            ex.emit(MessageRefused(refusal))
        elif (admitted := True) and only_one:
            break
    return admitted


async def _next(ex: Execution, kinds: Container[str]) -> e.MessageQueued | None:
    await _fetch(ex, kinds)
    return next((queued for queued in ex.state.queue.values() if queued.kind in kinds), None)


async def _fetch(ex: Execution, kinds: Container[str]) -> None:
    """Queue the user's letters. The child stores one before its parent lets go of it, so a crash loses none."""
    for queued in ex.tree.recording.messages(ex.id, ex.state.run.turns) if ex.tree.recording else ():
        if queued.id not in ex.state.delivered:
            ex.note(queued)
    while ex.parent is None and ex.tree.letters:
        letter = ex.tree.letters.pop(0)
        if letter.message and letter.key not in ex.state.delivered:
            ex.note(e.MessageQueued(letter.key, letter.message, "steer" if letter.kind == "steer" else "follow_up"))
    if (parent := ex.parent) and ex.foreground:
        await _fetch(parent, kinds)
        for key, queued in list(parent.state.queue.items()):
            wanted = queued.kind in kinds and queued.kind in ("steer", "follow_up") and queued.message.author == "user"
            if wanted and key in parent.state.queue:
                if key not in ex.state.delivered:
                    ex.note(queued)
                    await ex.commit()
                if key in parent.state.queue:
                    parent.note(e.MessageDecided(key, admitted=False, passed_to=ex.id))
                    await parent.commit()


async def refusal_of(ex: Execution, text: str) -> str | None:
    if not text or text == ex.passed_text:
        return None
    subject = f"output {ex.state.run.turns}"
    if not (refusal := await judge(ex, ex.hooks("output_guardrail"), {"text": text}, subject, digest(text))):
        ex.passed_text = text
    return refusal


async def release_reply(ex: Execution, reply: e.Replied) -> None:
    """Show a reply that was held back, or drop it and stop."""
    refusal = await refusal_of(ex, reply.message.text)
    ex.note(e.MessageDecided("reply", admitted=not refusal))
    if refusal:
        ex.stop(refusal)
    await ex.commit()
    show(ex, reply.message)
    ex.emit(Reply(reply.message))
