"""The formation in which members work side by side, and the ways to merge their answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

from seamline import Agent, gather
from seamline_subagents._teams._members import Contribution
from seamline_subagents._teams._vote import Vote
from seamline_subagents._teams._work import Work, quoted

MERGE = "Several members of a team answered the task. Merge their contributions into one answer to it."
VOTE = "Your answer is compared with other members' answers, so give the answer alone, in the fewest words."


async def merged(
    work: Work, merge: Literal["join"] | Agent[Any] | Callable[[list[Contribution]], Any], limit: int
) -> Any:
    given = await _ask_together(work, work.members, 0, limit)
    if not (answers := [c for c in given if c.status == "completed"]):
        work.give_up("no member gave an answer", given)
    if callable(merge):
        return await work.run.step(work.in_this_pass("merge"), partial(merge, answers), replay="idempotent")
    if merge == "join" and work.run.agent.output_type in (None, str):
        return "\n\n".join(f"## {c.member}\n\n{c.text}" for c in given)
    merger = work.instructed(merge if isinstance(merge, Agent) else Agent(), "merger", MERGE, final=True)
    return await work.conclude(merger, work.briefing(quoted("The answers:", given)))


async def voted(work: Work, confidence: float, limit: int) -> tuple[Any, dict[str, Any]]:
    """The winning answer, and how the vote went."""
    required = frozenset(name for name, member in work.members.items() if member.required)
    vote = Vote({name: member.reliability for name, member in work.members.items()}, confidence, required)
    given: dict[str, Contribution] = {}
    while names := vote.next_round():
        for contribution in await _ask_together(work, names, len(given), limit, note=VOTE, final=True):
            given[contribution.member] = contribution
            if contribution.status == "completed":
                vote.cast(contribution.member, contribution.output)
    if not vote.winners:
        work.give_up("no member gave an answer", list(given.values()))
    unasked = [name for name in work.members if name not in given]
    return given[vote.winners[0]].output, {"confidence": vote.confidence, "agreed": vote.winners, "not_asked": unasked}


async def _ask_together(
    work: Work, names: Iterable[str], round: int, limit: int, *, note: str = "", final: bool = False
) -> list[Contribution]:
    ask = partial(work.ask, prompt=work.briefing() if work.passes else work.task, note=note, final=final)
    first = work.passes * len(work.members)  # a pass has at most a round for each member
    given = await gather([partial(ask, name, place=(first + round, index)) for index, name in enumerate(names)], limit)
    work.insist(given)
    return given
