"""What a holder is given at the start of a leg: the messages that are new to it, and a prompt."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from seamline import Agent, Message, Run, Text
from seamline.entries import Entry, Spawned
from seamline.journal import SessionState, fold
from seamline_subagents._filters import MARK, filtered, from_user, is_notice
from seamline_subagents._options import NAME, Handoff
from seamline_subagents._stints import Stints, whole_turns

Leg = dict[str, Any]
"""One run of a holder. `by` handed it the conversation, if anybody did, and `before` was the holder until then.
`position` is that of its prompt in the holder's session, and `next` is whom the holder passes the conversation to.

The first release gave each leg a new session. A leg that it began has a `source`, and a holder that it left has a
`run_id`: each is the id of such a session, with the whole conversation in it.
"""


@dataclass(frozen=True)
class Opening:
    history: list[Message]
    prompt: Message


async def opening(run: Run, leg: Leg, handoff: Handoff, plugin: str) -> Opening:
    """It is worked out again on resume, but counts only until the holder's run has begun."""
    name, relays = leg["agent"], relays_of(run)
    stints = Stints(run)
    own = fold(()) if "source" in leg else await run.child_session(name)
    known = len(own.messages) + len(own.waiting)  # calls that were left open are closed first
    if not known:
        history = await _conversation_so_far(run, leg, handoff, relays)
    else:
        history = [message for message in await stints.missed_by(name) if not is_notice(message, relays)]
        if history:
            history = await filtered(handoff.filter, history, name, relays)
    history = whole_turns(history)
    if "source" not in leg:
        await stints.begin(name, known + len(history), prompted=bool(leg["by"]))

    if leg["by"]:
        is_rejoined = leg.get("position", known) < known
        prompt = await _handing_over(run, leg, handoff, own.view if is_rejoined else history, plugin)
    else:
        history += [message for message in _news(run, handoff.agent, own, relays) if message not in history]
        prompt = await run.accept_input()
    leg.setdefault("position", known + len(history))
    return Opening(history, prompt)


async def _conversation_so_far(run: Run, leg: Leg, handoff: Handoff, relays: Container[str]) -> list[Message]:
    """For a holder with no session yet: the conversation as whoever had it last saw it."""
    view: Sequence[Message] = ()
    if old_entries := await first_release_entries(run, leg):
        view = fold(old_entries).view
    elif leg["before"]:
        view = (await run.child_session(leg["before"]["agent"])).view
    if view and not leg["by"]:  # it is the holder's own, and was filtered when it was handed over
        return list(view)
    if not view:
        view = run.view if leg["by"] else run.view[:-1]
    return await filtered(handoff.filter, view, leg["agent"], relays)


async def first_release_entries(run: Run, leg: Leg) -> Sequence[Entry]:
    """The session that one of this run's legs goes on from, if the first release made it."""
    run_id = leg.get("source") or (leg.get("before") or {}).get("run_id")
    if not run_id:
        return ()
    return await run.entries(session_of(run_id, await run.entries()))


def session_of(run_id: str, entries: Sequence[Entry]) -> str:
    """The id of a child's session, which in a fork is that of the fork's copy."""
    spawned = (entry for entry in entries if isinstance(entry, Spawned) and entry.run_id == run_id)
    return next((entry.child_session_id for entry in spawned), run_id)


def _news(run: Run, holder: Agent[Any], own: SessionState, relays: Container[str]) -> list[Message]:
    """What the session has had since its last answer, and the holder has not.

    That is what a rewind told it, or a message of the user's whose run was cut short before the holder began.
    """
    earlier = reversed(run.view)
    next(earlier)  # the input
    unanswered = list(takewhile(lambda message: message.role == "user", earlier))[::-1]
    news = [message for message in unanswered if not is_notice(message, relays) and message not in own.view]
    # A history passes no guardrail, so it must not bring in what the holder would check, or has refused.
    if own.run.input_refused or holder.wiring.hooks("input_guardrail") or holder.wiring.hooks("transform_input"):
        return [message for message in news if not from_user(message, relays)]
    return news


async def _handing_over(run: Run, leg: Leg, handoff: Handoff, seen: Sequence[Message], plugin: str) -> Message:
    relays = relays_of(run)
    asked = next((message for message in reversed(seen) if from_user(message, relays)), None)
    if is_workflow(handoff.agent):  # whose prompt is data
        return asked or await run.accept_input()
    notice = f"{MARK} {leg['by']} has handed this conversation to you, {leg['agent']}. Take it from here."
    if asked is None:
        return Message.user(notice, plugin)
    # Repeated, since it is the prompt that the holder's own input guardrails judge.
    return Message("user", (Text(f"{notice} The user's last message was:\n"), *asked.parts), plugin)


def is_workflow(agent: Agent[Any]) -> bool:
    """A graph, a team, or whatever else works in place of the loop, and so cannot call `transfer_back`."""
    return bool(agent.wiring.with_role("loop"))


def relays_of(run: Run | None) -> set[str]:
    """The names that this plugin has in the run and its ancestors, as the author of the tasks that it passes on."""
    names: set[str] = set()
    while run is not None:
        names.update(run.agent.wiring.with_role(NAME))
        run = run.parent
    return names
