"""Letting messages in and text out. Text that awaits a verdict is held in the inbox, so that a denial can erase it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from seamline import entries as e
from seamline._engine.control import StopCause
from seamline._engine.execution import Execution
from seamline._engine.gates import Refusal, Subject, judge, record_verdicts
from seamline._engine.steps import lock
from seamline._seams.dispatch import Hook, collect, log
from seamline._seams.markers import HookInfo
from seamline._values.errors import JournalError, Paused, Stopped, explain
from seamline._values.messages import File, HostedUse, Message, Reasoning, Text, without_reasoning
from seamline._values.models import Response
from seamline._values.records import digest
from seamline._values.verdicts import Deny
from seamline.events import MessageRefused, Reply, ToolProgress

Queued = e.MessageQueued | e.MessageHeld
_UNREAD_FILE = HookInfo("input_guardrail", "file_text", ())


def enqueue(ex: Execution, queued: e.MessageQueued, reader: Execution | None = None) -> None:
    """Queue a message for this run, or for the child in the foreground that will be its `reader`."""
    # Steering may be in the inbox already, under its id. Every run's input has the same id.
    letter = uuid4().hex if queued.kind == "input" else queued.id
    if queued.kind != "note" and (ex.hooks("transform_input") or (reader and reader.hooks("transform_input"))):
        ex.writer.hold_in_memory(letter, queued.message)
        ex.writer.note(e.MessageHeld(queued.id, queued.kind, queued.author, letter, raw=True))
    else:
        _queue_for_guardrails(ex, queued, letter, reader or ex)


def _queue_for_guardrails(ex: Execution, queued: e.MessageQueued, letter: str, reader: Execution) -> None:
    is_passed_on_raw = reader is not ex and reader.hooks("transform_input")
    if queued.kind != "note" and (reader.hooks("input_guardrail") or is_passed_on_raw):
        ex.writer.hold(letter, queued.message)
        ex.writer.note(e.MessageHeld(queued.id, queued.kind, queued.author, letter))
    else:
        ex.writer.note(queued)


async def _transform(ex: Execution, held: e.MessageHeld, reader: Execution) -> None:
    whole = _with_text(ex, held)
    if whole is None:
        return
    message = whole.message
    changes = []
    for hook in ex.hooks("transform_input"):
        # With keys of its own, what a hook kept in a step for one message cannot pass for the next.
        hook = replace(hook, run=hook.run.within(held.id))
        try:
            given = await hook.call({"message": message}, (Message, Sequence))
            changed = message if given is None else Message.user(given, held.author)
        except Stopped:
            if ex.control.cause and ex.control.cause.by == hook.plugin:  # it has denied this message
                ex.writer.note(e.MessageDecided(held.id, admitted=False))
            raise
        except Exception as error:
            if held.kind == "input" or isinstance(error, JournalError):
                raise
            # Else this message would fail the run again on every resume.
            log.warning("A message was dropped: %s", explain(error), exc_info=True)
            ex.writer.note(e.MessageDecided(held.id, admitted=False))
            ex.broadcast.emit(MessageRefused(f"Plugin '{hook.plugin}' failed on it ({type(error).__name__})."))
            return
        if changed != message:
            message = changed
            changes.append(e.InputChanged(held.id, hook.plugin))
    for change in changes:
        ex.writer.note(change)
    _queue_for_guardrails(ex, whole.replace(message=message), uuid4().hex, reader)


async def transform_input_early(ex: Execution) -> BaseException | None:
    """Transform a new run's input before its first commit, which can then hold the result.

    A hook that acts or asks is left at that point, and entered again in the attempt, as after a pause. Any other error
    or stop is returned, for the attempt to record.
    """
    ex.must_wait = True
    try:
        with ex.control.attempt_scope(), suppress(Paused):
            await _transform_raw_messages(ex, ex)
    except (Exception, Stopped) as error:
        return error
    finally:
        ex.must_wait = False
    return None


def keep_raw_messages(ex: Execution) -> None:
    """Store the messages that have not been transformed yet, since the run must now wait with them."""
    for queued in ex.state.queue.values():
        if isinstance(queued, e.MessageHeld) and queued.raw:
            whole = _with_text(ex, queued)
            if whole:
                ex.writer.hold(queued.letter, whole.message)


async def admit(ex: Execution, kinds: Container[str], *, only_one: bool = False) -> bool:
    """Move queued messages of these kinds into the conversation. True if any got in."""
    if ex.state.run.input_refused:
        ex.stop(StopCause("the input was denied, and is not kept. Send it in a new run.", "guardrail"))
    admitted = False
    while not (admitted and only_one):
        await _fetch(ex, kinds, ex)
        waiting = [queued for queued in ex.state.queue.values() if queued.kind in kinds]
        if not waiting:
            break
        is_new = isinstance(waiting[0], e.MessageHeld) and waiting[0].raw and _with_text(ex, waiting[0])
        if not is_new:  # one that came during the transforms waits for the next round of them
            admitted |= await _decide(ex, waiting[0])
    return admitted


async def _decide(ex: Execution, queued: Queued) -> bool:
    whole = _with_text(ex, queued)
    refusal: Refusal | None = Refusal("its text was not stored")
    if whole:
        message, hooks = whole.message, [] if queued.kind == "note" else ex.hooks("input_guardrail")
        if hooks:
            message, unread = await _with_attached_text(ex, message)
            hooks = unread or _with_own_keys(ex, hooks, queued)
        subject = Subject(queued.id, "input", {"message": message}, text=message.text)
        refusal = await judge(ex, hooks, subject)
    elif queued.kind == "input":
        raise JournalError("The run crashed before its input was stored. Run it again, with its run id and input.")

    if isinstance(queued, e.MessageHeld) and whole and not refusal:
        ex.writer.note(whole)
    # If a guardrail only failed, the input stays queued, so that resuming tries the guardrail again.
    if not refusal or refusal.final or queued.kind != "input":
        ex.writer.note(e.MessageDecided(queued.id, admitted=not refusal))
    if refusal and queued.kind == "input":
        ex.stop(StopCause(refusal.text, "guardrail", refusal.by))
    if refusal:
        ex.broadcast.emit(MessageRefused(refusal.text))
    return not refusal


def _with_own_keys(ex: Execution, hooks: list[Hook], queued: Queued) -> list[Hook]:
    """With keys for each message, a guardrail need not put a digest of the text in them."""
    if queued.id == ex.state.run.judged_in_format_1:  # its steps and questions are stored under the run's keys
        return hooks
    return [replace(hook, run=hook.run.within(queued.id)) for hook in hooks]


async def _with_attached_text(ex: Execution, message: Message) -> tuple[Message, list[Hook]]:
    """For the guardrails, so that one which reads `message.text` cannot be passed by attaching that text instead.

    If a file cannot be read, this also gives a gate that denies the message for it.
    """
    texts = []
    for file in [part for part in message.parts if isinstance(part, File)]:
        given = [
            (hook.plugin, text) for hook, text in await collect(ex.hooks("file_text"), {"file": file}, (str, Deny))
        ]
        given = given or [("kernel", _plain_text(file))]
        read = [text for _, text in given if isinstance(text, str)]
        if not read:
            plugin, denial = given[0]
            return message, [Hook(plugin, _UNREAD_FILE, partial(Deny, denial.reason), None, ex.depth)]
        texts += [file.name, *dict.fromkeys(read)]
    return message.replace(parts=(*message.parts, *(Text(f"\n{text}") for text in texts if text))), []


def _plain_text(file: File) -> Any:
    text = "" if file.media_type == "application/pdf" else file.plain_text
    if text or not file.data or file.media_type.startswith(("audio/", "video/", "image/")):
        return text
    return Deny("the guardrails cannot read an attached file. Enable a plugin that reads it, such as attachments")


def _with_text(ex: Execution, queued: Queued) -> e.MessageQueued | None:
    """None if the inbox lacks a held message's text, as a fork's does."""
    if isinstance(queued, e.MessageQueued):
        return queued
    message = ex.shared.session.inbox.texts.get(queued.letter)
    assert queued.kind != "reply"
    return e.MessageQueued(queued.id, message, queued.kind) if message else None


async def _fetch(ex: Execution, kinds: Container[str], reader: Execution) -> None:
    """Queue the user's steering and follow-ups. They come to the root, which passes them to a foreground child."""
    arrived = list(ex.shared.source.steering(ex.id, ex.state.run.turns))
    unread = ex.shared.session.inbox.unread
    while unread and ex.parent is None:
        letter = unread.pop(0)
        assert letter.message
        arrived.append(e.MessageQueued(letter.key, letter.message, "steer" if letter.kind == "steer" else "follow_up"))
    for message in arrived:
        if message.id not in ex.state.delivered:
            enqueue(ex, message, reader)
    if ex.parent and ex.foreground:
        await _fetch(ex.parent, kinds, reader)
        await _take_from_parent(ex, ex.parent, kinds, reader)
    await _transform_raw_messages(ex, reader)


async def _transform_raw_messages(ex: Execution, reader: Execution) -> None:
    async with lock(ex, "transform_input"):  # children in the foreground come here too, and each message passes once
        for queued in list(ex.state.queue.values()):
            if isinstance(queued, e.MessageHeld) and queued.raw:
                await _transform(ex, queued, reader)


async def _take_from_parent(ex: Execution, parent: Execution, kinds: Container[str], reader: Execution) -> None:
    """The child stores a message before its parent lets go of it, so a crash loses none."""
    for key, queued in list(parent.state.queue.items()):
        is_users = queued.kind in ("steer", "follow_up") and queued.author == "user"
        is_unread_note = queued.kind == "note" and not parent.state.run.turns  # the parent's model is not at work
        is_wanted = queued.kind in kinds and (is_users or is_unread_note)
        whole = _with_text(parent, queued)
        # An inherited hook may have given the child the same note.
        waiting = [own.message for own in ex.state.queue.values() if isinstance(own, e.MessageQueued)]
        is_known = key in ex.state.delivered or (is_unread_note and whole and whole.message in waiting)
        if is_wanted and whole and key in parent.state.queue and not is_known:
            enqueue(ex, whole, reader)
            await ex.writer.commit()
        if is_wanted and key in parent.state.queue:  # a sibling may have taken it meanwhile
            parent.writer.note(e.MessageDecided(key, admitted=False, passed_to=ex.id))
            await parent.writer.commit()


def hold_reply(ex: Execution, response: Response) -> None:
    letter = uuid4().hex
    ex.writer.hold(letter, response.message)
    ex.writer.note(e.MessageHeld("reply", "reply", response.message.author, letter, response.finish))


async def release_reply(ex: Execution) -> None:
    """Show the reply that was held back, or drop it and stop."""
    held = ex.state.run.held_reply
    reply = ex.state.run.reply  # a journal of format 1 has a held reply here, with its text
    if held:
        reply = e.Replied(ex.shared.session.inbox.texts[held.letter], held.finish, held=True)
    assert reply
    refusal = await judge_output(ex, reply.message.text)
    if held and not refusal:
        reasoning = "\n".join(part.text for part in reply.message.parts if isinstance(part, Reasoning))
        if not await _may_show(ex, f"reasoning {ex.state.run.turns}", reasoning):
            reply = reply.replace(message=without_reasoning(reply.message))
        if not await _may_show(ex, f"sources {ex.state.run.turns}", _sources(reply.message)):
            reply = reply.replace(message=_without_sources(reply.message))
        ex.writer.note(reply)
    if held:
        ex.writer.forget(held.letter)
    ex.writer.note(e.MessageDecided("reply", admitted=not refusal))
    if refusal:
        ex.stop(refusal)
    await ex.writer.commit()
    ex.broadcast.show(reply.message)
    ex.broadcast.emit(Reply(reply.message))


def _sources(message: Message) -> str:
    """What a reply shows of its citations and its hosted tools."""
    cited = [f"{citation.url} {citation.title} {citation.quote}" for citation in message.citations]
    used = [f"{part.input}\n{part.output}" for part in message.parts if isinstance(part, HostedUse)]
    return "\n".join([*cited, *used])


def _without_sources(message: Message) -> Message:
    # The reasoning goes too, since it is signed together with what follows it.
    kept = [part for part in message.parts if not isinstance(part, HostedUse | Reasoning)]
    return message.replace(parts=tuple(Text(part.text) if isinstance(part, Text) else part for part in kept))


async def judge_output(ex: Execution, text: str) -> StopCause | None:
    """Why the text may not be shown, or None. The run's output is not judged again if it is the last reply's text."""
    if not text or text == ex.cleared_output:
        return None
    subject = Subject(f"output {ex.state.run.turns}", "reply", {"text": text}, digest(text), text)
    refusal = await judge(ex, ex.hooks("output_guardrail"), subject)
    if refusal:
        return StopCause(refusal.text, "guardrail", refusal.by)
    ex.cleared_output = text
    return None


async def _may_show(ex: Execution, name: str, text: str) -> bool:
    """For text that the run can do without, and so is worth no question."""
    # The guardrails get keys of their own for it, or a verdict that one keeps in a step would pass for the reply's.
    hooks = [replace(hook, run=hook.run.within(name)) for hook in ex.hooks("output_guardrail")]
    return not text.strip() or not await record_verdicts(ex, hooks, Subject(name, "reply", {"text": text}))


def report_progress(ex: Execution, event: ToolProgress) -> None:
    if ex.hooks("output_guardrail") and ex.broadcast.listeners:
        ex.broadcast.held_progress.append(event)
    else:
        ex.broadcast.emit(event)


async def release_progress(ex: Execution) -> None:
    events = ex.broadcast.held_progress[:]
    ex.broadcast.held_progress.clear()
    if events and await _may_show(ex, f"progress {uuid4().hex}", "\n".join(event.text for event in events)):
        for event in events:
            ex.broadcast.emit(event)
