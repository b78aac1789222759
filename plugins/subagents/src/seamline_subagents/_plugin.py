"""The plugin: its options and hooks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from pydantic import field_validator, model_validator

from seamline import Agent, CallNext, Continue, Finish, Plugin, Run, RunResult, Stop, Tool, ToolCall, Turn, hookimpl
from seamline.entries import RunStarted
from seamline_subagents._delegation import delegation_tool
from seamline_subagents._handoff import BACK, AnotherTurn, Handoffs, tool_name
from seamline_subagents._job import Job
from seamline_subagents._jobs import TOOLS, Jobs, note_task
from seamline_subagents._options import Handoff, Options, Subagent, named


class Subagents(Plugin, Options):
    """Give tasks to other agents, in the background too, or hand the conversation over to them."""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            agents: Mapping[str, Subagent | Agent[Any] | str | Mapping[str, Any]] = ...,
            handoffs: Mapping[str, Handoff | Agent[Any] | str | Mapping[str, Any]] = ...,
            background: bool = ...,
            max_depth: int = ...,
            max_children: int = ...,
            max_jobs: int = ...,
            max_handoffs: int = ...,
        ) -> None: ...

    @field_validator("agents", "handoffs")
    @classmethod
    def _named(cls, declared: Mapping[str, Any]) -> dict[str, Any]:
        """Once, since making an agent costs more than running a child."""
        return {
            name: one if one.agent == "self" else one.model_copy(update={"agent": named(one.agent, name)})
            for name, one in declared.items()
        }

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.agents.keys() & self.handoffs.keys():
            raise ValueError(f"'{name}' is in both agents and handoffs. Give one of them another name")
        for name in self.agents.keys() & {*TOOLS, BACK, *map(tool_name, self.handoffs)}:
            raise ValueError(f"'{name}' is the name of one of this plugin's tools. Give the agent another")
        for name, handoff in self.handoffs.items():
            for target in set(handoff.to or ()) - self.handoffs.keys():
                raise ValueError(f"handoffs.{name}.to names '{target}'. Choose from: {', '.join(self.handoffs)}")
        if self.background and not self.agents:
            raise ValueError("background needs an agent to run. Declare one under agents")
        return self

    def _jobs(self, run: Run) -> Jobs:
        return Jobs(run, self.agents, self.max_jobs)

    def _handoffs(self, run: Run) -> Handoffs:
        name = run.owner.agent.wiring.name_of(self)
        return Handoffs(run, name, self.handoffs, self.max_handoffs)

    @hookimpl(when=lambda self: self.agents)
    def tools(self, run: Run) -> list[Tool[..., Any]]:
        direct = [delegation_tool(name, declared) for name, declared in self.agents.items()]
        return direct + (self._jobs(run).tools() if self.background else [])

    @hookimpl(specname="tools", inherit=True, when=lambda self: self.handoffs)
    def transfer_tools(self, run: Run) -> list[Tool[..., Any]]:
        return self._handoffs(run).tools()

    @hookimpl(trylast=True, when=lambda self: self.background or self.handoffs)
    async def wrap_run(self, run: Run, call_next: CallNext) -> RunResult[Any] | Finish:
        """Innermost, since a run that is passed on enters nothing inside this."""
        await (jobs := self._jobs(run)).recover()
        if self.handoffs and not run.is_act and (finish := await self._handoffs(run).before_loop()):
            return finish
        while True:
            try:
                result: RunResult[Any] = await call_next()
                break
            except AnotherTurn:
                await self._handoffs(run).report_answer()
        if result.status == "completed":
            jobs.close()
        return result

    @hookimpl(tryfirst=True, when=lambda self: self.handoffs)
    def transform_context(self, run: Run) -> None:
        """Only now is it known that the loop goes on. It is entered again, since a new message misses this request."""
        if self._handoffs(run).has_unheard_answer():
            raise AnotherTurn

    @hookimpl(when=lambda self: self.background)
    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: CallNext) -> Any:
        note_task(run, call)
        return await call_next()

    @hookimpl(optional=True)
    async def web_session(self, sessions: Any, session_id: str) -> dict[str, Any]:
        entries = await sessions.journal.read(sessions.tenant, session_id)
        if any(isinstance(entry, RunStarted) and entry.parent_run_id for entry in entries):
            return {}  # a holder's jobs are among the first agent's
        jobs = []
        for job in await Job.read(sessions.journal, session_id, tenant=sessions.tenant):
            status = job.status
            if status == "running" and await sessions.journal.find_run(sessions.tenant, job.run_id):
                status = (await sessions.run(job.run_id)).status  # which may find it interrupted
            jobs.append({**vars(job), "status": status})
        return {"jobs": jobs}

    @hookimpl(optional=True)
    def chat_panels(self) -> list[Any]:
        from seamline_subagents._panel import panel  # only a front end pays for the import

        return [panel(self)]

    @hookimpl(optional=True)
    def chat_commands(self) -> dict[str, Any]:
        from seamline_subagents._panel import COMMANDS

        return COMMANDS

    @hookimpl(optional=True, when=lambda self: self.handoffs)
    async def chat_holder(self, chat: Any) -> Any:
        from seamline_frontend import Holder

        holder = (await chat.session_state(self)).get("holder") if chat.session_id else None
        # One that the first release left has a `run_id`, and gets a session of its own with the next message.
        if not holder or "run_id" in holder or holder["agent"] not in self.handoffs:
            return None
        return Holder(self.handoffs[holder["agent"]].agent, holder["agent"])

    @hookimpl(specname="turn_end", inherit=True, when=lambda self: self.handoffs)
    async def hand_over(self, run: Run, turn: Turn) -> Finish | Stop | Continue | None:
        outcome = await self._handoffs(run).after_turn(turn)
        return Continue(outcome) if isinstance(outcome, str) else outcome

    @hookimpl(specname="turn_end", when=lambda self: self.background)
    async def deliver_results(self, run: Run, turn: Turn) -> Continue | None:
        return await self._jobs(run).deliver(turn)
