"""The formation in which a supervisor hands out the work."""

from __future__ import annotations

from typing import Annotated, Any

import anyio
from pydantic import Field

from seamline import Agent, Plugin, Run, Tool, ToolError, hookimpl
from seamline_subagents._teams._work import Work, quoted

SUPERVISE = (
    "You supervise a team. Split the task, and give each part to the member that suits it by calling that member's "
    "tool. Call several at once for parts that do not depend on each other. Then give the final answer yourself."
)


class Supervision(Plugin):
    """Offers a team's members to its supervisor."""

    members: tuple[Any, ...] = Field(exclude=True)

    @hookimpl
    def tools(self) -> tuple[Any, ...]:
        return self.members


async def supervised(work: Work, supervisor: Agent[Any]) -> Any:
    supervision = Supervision(members=tuple(_delegation(work, name) for name in work.members))
    agent = work.instructed(supervisor.with_plugins(supervision), "supervisor", SUPERVISE, final=True)
    return await work.conclude(agent, work.task)


def _delegation(work: Work, name: str) -> Tool[..., Any]:
    async def delegate(run: Run, task: Annotated[str, Field(description="What this member should do.")]) -> str:
        calls = next(message.calls for message in reversed(run.view) if message.calls)
        position = next((index for index, call in enumerate(calls) if call.id == run.call_id), len(calls))
        # Only earlier turns' work is shared, so what a member is told never depends on which sibling was faster.
        earlier = quoted("The team's work so far:", work.contributions(before_round=run.turns))
        prompt = work.briefing(earlier, f"Your part, from the supervisor: {task}")
        given = await work.ask(name, prompt, (run.turns, position), call=run)
        # A step commits the team's state before this call's result, after which the call is never entered again.
        await work.run.step(f"keep {given.run_id}", anyio.lowlevel.checkpoint, replay="idempotent")
        if given.status != "completed":
            raise ToolError(given.text)
        return given.text

    description = f"Give work to the member '{name}'.\n{work.members[name].introduction()}".strip()
    return Tool(delegate, name=name, description=description, replay="idempotent", pure=True, effects=())
