"""The loop. It reads where it stands from the fold, so starting and resuming are the same thing."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from seamline import entries as e
from seamline._engine.execution import Execution
from seamline._engine.guardrails import admit, release_reply
from seamline._engine.model_calls import call_model, show
from seamline._engine.prefix import Edits, edited
from seamline._engine.preparation import prepare
from seamline._engine.tool_calls import run_calls
from seamline._plugins.dispatch import collect, pipeline
from seamline._values.errors import ConfigError, ModelError, PluginError
from seamline._values.messages import Message, malformation
from seamline._values.models import Request, Response
from seamline._values.verdicts import Continue, Finish, Stop, Turn
from seamline.events import Reply

MAX_OVERFLOWS = 3
UNFINISHED = {
    "length": ("the answer reached the output limit", "Your answer was cut off. Give it again, more briefly."),
    "refusal": ("the model refused to answer", "Your reply was refused. Say what you can do instead."),
}


async def loop(ex: Execution) -> Finish:
    run = ex.state.run
    await prepare(ex)
    while True:
        if run.reply is None:
            await admit(ex, ("input", "steer", "note"))
            await _get_reply(ex)
        assert run.reply
        if run.held:
            await release_reply(ex, run.reply)
        await run_calls(ex)
        if finish := await _end_turn(ex, run.reply):
            return finish


async def _get_reply(ex: Execution) -> None:
    if ex.state.run.turns >= (limit := ex.state.run.max_turns or ex.agent.max_turns):
        ex.stop(f"max_turns ({limit}) was reached")
    if ex.state.messages[-1].role != "tool":  # results are stored already
        await ex.commit()
    held = bool(ex.hooks("output_guardrail"))
    await _compact(ex, overflow=False)
    for overflows in count():
        try:
            response = await _transform_and_call(ex, shown=not held)
            break
        except ModelError as error:
            if error.kind != "overflow" or overflows == MAX_OVERFLOWS or not await _compact(ex, overflow=True):
                raise
    ex.note(e.Replied(response.message, response.finish, held))
    if held or not response.message.calls:  # else it goes with the first call's commit, which precedes any effect
        await ex.commit()
    if not held:
        show(ex, response.message)
        ex.emit(Reply(response.message))


def _request(ex: Execution) -> Request:
    if not (agent := ex.agent).model:
        raise ConfigError("The agent has no model. Give it one, as in Agent('PREFIX:NAME'), or with -m.")
    return Request(
        agent.model, ex.system_prompt or "", ex.state.view, ex.state.tools, agent.settings, None, ex.session_id
    )


async def _compact(ex: Execution, overflow: bool) -> bool:
    if hooks := ex.hooks("compact")[-1:]:
        for hook, view in await collect(hooks, {"request": _request(ex), "overflow": overflow}, Sequence):
            if problem := malformation(view):
                raise PluginError(f"Plugin '{hook.plugin}' made a malformed view, so nothing was sent: {problem}.")
            known = {id(message): index for index, message in enumerate(ex.state.view)}
            items = (known.get(id(m), m.replace(author=m.author or hook.plugin)) for m in view)
            ex.note(e.Compacted(hook.plugin, tuple(items)))
            return True
    return False


async def _transform_and_call(ex: Execution, shown: bool) -> Response:
    base = request = _request(ex)
    edits: Edits = ()
    for plugin, changed in await pipeline(ex.hooks("transform_context"), {"request": base}, "request", Request):
        edits, request = edited(edits, plugin, request, changed), changed
    return await call_model(ex, request, base, edits, shown)


async def _end_turn(ex: Execution, reply: e.Replied) -> Finish | None:
    message = reply.message
    results = tuple([result for call in message.calls if (result := ex.state.results[call.id].result)])
    if reply.finish == "refusal" or (reply.finish == "length" and not results):
        reason, on_resume = UNFINISHED[reply.finish]
        ex.note(e.TurnEnded())
        ex.note(e.MessageQueued(f"kernel {ex.state.length}", Message.user(on_resume, "kernel"), "steer"))
        ex.stop(reason)
    turn = Turn(ex.state.run.turns, message, results)
    verdicts = await collect(ex.hooks("turn_end"), {"turn": turn}, (Stop, Continue, Finish))
    for hook, verdict in verdicts:
        if isinstance(verdict, Stop):
            ex.stop(verdict.reason, hook.plugin)
    nudges = [Message.user(v.message, hook.plugin) for hook, v in verdicts if isinstance(v, Continue)]
    finishes = [v for _, v in verdicts if isinstance(v, Finish)] + [Finish(r.output) for r in results if r.final]
    if nudges or (results and not finishes):
        ex.note(e.TurnEnded())
        for nudge in nudges:
            ex.note(e.MessageAdded(nudge))
        return None
    if await admit(ex, ("steer",)) or await admit(ex, ("steer", "follow_up"), only_one=True):
        return None
    ex.tree.over = ex.parent is None
    if results and not any(result.final for result in results):
        ex.finisher = next(hook.plugin for hook, verdict in verdicts if isinstance(verdict, Finish))
    return finishes[0] if finishes else Finish(message.text)
