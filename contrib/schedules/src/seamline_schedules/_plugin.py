"""The plugin: the model's tools, and the gate that has a person approve each change."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal, TypeVar

from seamline import Agent, Ask, ConfigError, Deny, Run, SessionChange, Tool, ToolCall, ToolError, hookimpl, tool
from seamline.entries import RunStarted
from seamline_schedules import _erasing as erasing
from seamline_schedules._options import ScheduleOptions
from seamline_schedules._schedule import RUN_PREFIX, Missed, Schedule, by_model, changed
from seamline_schedules._scheduler import Scheduler
from seamline_schedules._schedules import Schedules, require_gap
from seamline_schedules._text import proposal, summary
from seamline_schedules._times import moment_text, read_zone, system_clock

T = TypeVar("T")


async def _plainly(work: Awaitable[T]) -> T:
    try:
        return await work
    except ConfigError as error:
        raise ToolError(str(error)) from error


def _schedules_of(run: Run) -> Schedules:
    """Even a run with no user sees no user's schedules, or their text would outlast their erasure in its session."""
    return Schedules(run.agent, run.tenant, user=run.user)


async def _chosen_for(run: Run) -> dict[str, Any]:
    """The model and the settings that the run has in place of its agent's."""
    started = next(entry for entry in reversed(await run.entries()) if isinstance(entry, RunStarted))
    return {"model": started.model, "settings": started.settings}


class Scheduling(ScheduleOptions):
    """Let the model schedule runs of its own agent, with a person's approval."""

    offer_tools: bool = True
    """With False, only people make schedules."""

    @classmethod
    def storage_options(cls) -> tuple[str, ...]:
        return ()

    @hookimpl
    async def on_session(self, agent: Agent[Any], change: SessionChange) -> None:
        if change.kind == "deleted":
            await erasing.erase_session(agent, change)

    @hookimpl(optional=True)
    async def erase_user(self, agent: Agent[Any], tenant: str, user: str | None) -> None:
        await erasing.erase_user(agent, tenant, user)

    @hookimpl(optional=True)
    async def export_user(self, agent: Agent[Any], tenant: str, user: str) -> list[dict[str, Any]]:
        return await erasing.export_user(agent, tenant, user)

    @hookimpl(when=lambda self: self.offer_tools)
    def tools(self) -> list[Tool[..., Any]]:
        return [self.schedule_create, self.schedule_list, self.schedule_change]

    @hookimpl(optional=True)
    def web_routes(self) -> Any:
        from seamline_schedules._web import router  # it needs the server's packages

        return router

    @hookimpl(optional=True)
    async def web_scheduler(self, agent: Agent[Any], deps: Callable[[Schedule], Any] | None) -> None:
        try:
            await Schedules(agent).check()
        except ConfigError:
            return  # the agent is still served, and says why to whoever gives it a schedule
        await Scheduler(agent, deps=deps).run()

    @hookimpl(optional=True)
    def chat_panels(self) -> list[Any]:
        from seamline_schedules._panel import panel  # only a front end pays for the import

        return [panel(self)]

    @hookimpl
    async def before_tool_call(self, run: Run, call: ToolCall) -> Deny | Ask | None:
        if call.name == "schedule_list" or run.agent.plugins.get(call.tool.plugin) is not self:
            return None
        action = call.arguments.get("action", "create")
        if run.parent:
            return Deny("Only the main agent may change schedules, not one that it started.")
        if run.id.startswith(RUN_PREFIX) and action in ("create", "resume"):
            return Deny(f"A scheduled run may not {action} schedules. Say in your answer what you would schedule.")
        # A step, since the question would be asked anew if the passing of time changed its text.
        seen = await run.step(f"preview {call.id}", partial(self._preview, run, call), replay="idempotent")
        if "problem" in seen:
            return Deny(seen["problem"])
        run.state[call.id] = seen["schedule"]
        return Ask(f"{action.capitalize()} this schedule? It runs with nobody present.", seen["detail"])

    async def _preview(self, run: Run, call: ToolCall) -> dict[str, str]:
        schedules = _schedules_of(run)
        try:
            if call.name == "schedule_create":
                schedule = await schedules._draft(**call.arguments, by=by_model(run.id))
                schedule = changed(schedule, **await _chosen_for(run))
                require_gap(schedule, self.min_model_seconds, "min_model_seconds")
                await schedules._require_room()
            else:
                schedule = await schedules.get(call.arguments["id"])
                schedule = changed(schedule, next_at=next(schedule.times(system_clock()), None))
        except ConfigError as error:
            return {"problem": str(error)}
        return {"schedule": schedule.to_json(), "detail": proposal(schedule)}

    @tool(effects=["write"], replay="idempotent", parallel=False)
    async def schedule_create(
        self,
        run: Run,
        prompt: str,
        cron: str | None = None,
        every: str | None = None,
        at: str | None = None,
        timezone: str | None = None,
        name: str = "",
        missed: Missed = "once",
    ) -> str:
        """Have yourself run later or repeatedly, if the user approves. Give exactly one of cron, every and at.

        Args:
            prompt: The whole task. Each run starts without this conversation.
            cron: Five fields, such as "0 9 * * MON-FRI".
            every: Such as "30m" or "1d".
            at: Once: "2031-01-31T09:00", or "+2h" from now.
            timezone: An IANA name. Leave it out for the usual one.
            missed: Whether a missed run is made up once, or skipped.
        """
        approved = Schedule.from_json(run.state[run.call_id or ""])
        stored = await _plainly(_schedules_of(run)._add(approved))
        return f"Created. It fires while `kernel serve` or `kernel schedules run` is running.\n{summary(stored)}"

    @tool(effects=["read"], replay="idempotent")
    async def schedule_list(self, run: Run) -> str:
        """Give the time now, and your schedules with their last outcomes."""
        found, zone = await _schedules_of(run).list(), read_zone(self.timezone)
        now = f"It is {moment_text(system_clock(), zone)} ({zone})."
        return "\n".join([now, *(map(summary, found) if found else ["There are no schedules."])])

    @tool(effects=["write"], replay="idempotent", parallel=False)
    async def schedule_change(self, run: Run, id: str, action: Literal["pause", "resume", "delete"]) -> str:
        """Pause, resume or delete a schedule, if the user approves."""
        schedule = await _plainly(getattr(_schedules_of(run), action)(id))
        return summary(schedule) if schedule else f"Deleted {id}."


class ForPeople(Scheduling):
    """What the web server adds to an agent that does not have the plugin."""

    offer_tools: bool = False
