"""The loop. It reads where it stands from the run's state, so starting and resuming are the same thing."""

from __future__ import annotations

from collections.abc import Sequence

from seamline import entries as e
from seamline._engine.control import StopCause
from seamline._engine.execution import Execution
from seamline._engine.guardrails import admit, hold_reply, release_reply
from seamline._engine.model_calls import call_model
from seamline._engine.preparation import prepare
from seamline._engine.tool_calls import run_turns_calls
from seamline._journal.prefix import Edits, with_edit
from seamline._seams.dispatch import collect, pipeline
from seamline._values.errors import ConfigError, ModelError, PluginError
from seamline._values.messages import Message
from seamline._values.models import Request, Response
from seamline._values.transcript import malformation
from seamline._values.verdicts import Continue, Finish, Stop, Turn
from seamline.events import Reply

MAX_OVERFLOWS = 3

# For a reply that is no answer: why the run stops, and what the model is told if the run is resumed.
_UNFINISHED = {
    "length": (
        StopCause("the answer reached the output limit", "output_limit"),
        "Your answer was cut off. Give it again, more briefly.",
    ),
    "refusal": (
        StopCause("the model refused to answer", "refusal"),
        "Your reply was refused. Say what you can do instead.",
    ),
}


async def loop(ex: Execution) -> tuple[Finish, str | None]:
    """Take turns until the run has an output. If no message holds that output, also give the plugin that made it."""
    run = ex.state.run
    instructions = await prepare(ex)
    while True:
        if run.reply is None and not run.held:
            await admit(ex, ("input", "steer", "note"))
            await _get_reply(ex, instructions)
        if run.held:
            await release_reply(ex)
        await run_turns_calls(ex)
        ending = await _end_turn(ex)
        if ending:
            return ending


async def _get_reply(ex: Execution, instructions: str) -> None:
    limit = ex.state.run.max_turns or ex.blueprint.max_turns
    if ex.state.run.turns >= limit:
        ex.stop(StopCause(f"max_turns ({limit}) was reached", "max_turns"))
    if ex.state.view[-1].role != "tool":  # results are stored already
        await ex.writer.commit()
    is_guarded = bool(ex.hooks("output_guardrail"))
    await _compact(ex, instructions, overflow=False)
    response = await _call_until_it_fits(ex, instructions, streamed=not is_guarded)
    if is_guarded:
        hold_reply(ex, response)
        return
    ex.writer.note(e.Replied(response.message, response.finish, detail=response.detail))
    if not response.message.calls:  # else it goes with the first call's commit, which precedes any effect
        await ex.writer.commit()
    ex.broadcast.show(response.message)
    ex.broadcast.emit(Reply(response.message))


async def _call_until_it_fits(ex: Execution, instructions: str, streamed: bool) -> Response:
    overflows = 0
    while True:
        base = request = _request(ex, instructions)
        edits: Edits = ()
        for plugin, changed in await pipeline(ex.hooks("transform_context"), {"request": base}, "request", Request):
            edits = with_edit(edits, plugin, request, changed)
            request = changed
        try:
            return await call_model(ex, request, base=base, edits=edits, streamed=streamed)
        except ModelError as error:
            overflows += 1
            may_retry = error.kind == "overflow" and overflows <= MAX_OVERFLOWS
            if not (may_retry and await _compact(ex, instructions, overflow=True)):
                raise


def _request(ex: Execution, instructions: str) -> Request:
    agent = ex.blueprint
    if agent.model is None:
        raise ConfigError("The agent has no model. Give it one, as in Agent('PREFIX:NAME'), or with -m.")
    return Request(agent.model, instructions, ex.state.view, ex.state.tools, agent.settings, session_id=ex.session_id)


async def _compact(ex: Execution, instructions: str, overflow: bool) -> bool:
    """Let the `compact` hook replace the view. True if it did."""
    hooks = ex.hooks("compact")
    if not hooks:
        return False
    hook = hooks[-1]  # the run's own, rather than an ancestor's
    view = await hook.call({"request": _request(ex, instructions), "overflow": overflow}, Sequence)
    if view is None:
        return False
    replace_view(ex, hook.plugin, view, malformation(view))
    return True


def replace_view(ex: Execution, plugin: str, view: Sequence[Message], problem: str | None) -> None:
    if problem:
        raise PluginError(f"Plugin '{plugin}' made a malformed compaction, so nothing was sent: {problem}.")
    # A message that is kept is stored as its position in the old view.
    positions = {id(message): position for position, message in enumerate(ex.state.view)}
    items = [positions.get(id(message), message.replace(author=message.author or plugin)) for message in view]
    ex.writer.note(e.Compacted(plugin, tuple(items)))


async def _end_turn(ex: Execution) -> tuple[Finish, str | None] | None:
    """Decide what follows the open turn: an output, or None for another turn."""
    reply = ex.state.run.reply
    assert reply
    results = tuple(filter(None, [ex.state.results[call.id].result for call in reply.message.calls]))
    if reply.finish == "refusal" or (reply.finish == "length" and not results):
        cause, on_resume = _UNFINISHED[reply.finish]
        ex.writer.note(e.TurnEnded())
        ex.writer.note(e.MessageQueued(f"kernel {ex.state.length}", Message.user(on_resume, "kernel"), "steer"))
        ex.stop(StopCause(f"{cause.reason}: {reply.detail}", cause.kind) if reply.detail else cause)

    turn = Turn(ex.state.run.turns, reply.message, results)
    nudges: list[Message] = []
    endings: list[tuple[Finish, str | None]] = []
    finals = [result for result in results if result.final]
    for hook, verdict in await collect(ex.hooks("turn_end"), {"turn": turn}, (Stop, Continue, Finish)):
        if isinstance(verdict, Stop):
            ex.stop(StopCause(ex.hide(str(verdict.reason)), "plugin", hook.plugin))
        elif isinstance(verdict, Continue):
            nudges.append(ex.masked(Message.user(verdict.message, hook.plugin)))
        else:
            endings.append((verdict, hook.plugin if results and not finals else None))
    endings += [(Finish(result.output), None) for result in finals]
    if not results:
        endings.append((Finish(reply.message.text), None))

    if nudges or not endings:
        ex.writer.note(e.TurnEnded())
        for nudge in nudges:
            ex.writer.note(e.MessageAdded(nudge))
        return None
    # The run would finish here, unless somebody has more to say.
    if await admit(ex, ("steer",)) or await admit(ex, ("steer", "follow_up"), only_one=True):
        return None
    if ex.parent is None:
        ex.shared.session.inbox.closed = True
    return endings[0]
