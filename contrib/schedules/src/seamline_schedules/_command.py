"""`kernel schedules`."""

from __future__ import annotations

import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import anyio
import click

from seamline import Agent, ConfigError
from seamline.cli import AgentOptions, agent_options, print_json, read_prompt, say, user_name, write
from seamline_schedules._schedule import Schedule
from seamline_schedules._scheduler import Scheduler
from seamline_schedules._schedules import Schedules, UnknownSchedule
from seamline_schedules._text import outcome, summary

_tenant = click.option("--tenant", default="", metavar="NAME", help="The tenant (organisation) to work in.")
_user = click.option("--user", metavar="NAME", help="The schedules' owner. Default: list all, or create with no owner.")
_all = click.option("--all", "all_agents", is_flag=True, help="Include the schedules of every agent in this store.")


def _show(options: AgentOptions, schedule: Schedule) -> None:
    if options.as_json:
        print_json(schedule.model_dump(mode="json"))
    else:
        write(summary(schedule))


def _how_to_answer(options: AgentOptions, schedule: Schedule) -> list[str]:
    if schedule.last and schedule.last.status == "paused":
        run = schedule.last.run_id + options.flags(schedule.tenant)
        return [f"To see what it asks: kernel runs inspect {run}", f"To continue: kernel approve {run}"]
    return []


@click.group()
def schedules() -> None:
    """Run an agent on a cron schedule, at intervals or once."""


@schedules.command()
@click.argument("prompt")
@click.option("--cron", metavar="LINE", help="Five fields, in quotes: '0 9 * * MON-FRI'.")
@click.option("--every", metavar="DURATION", help="Such as 90s, 15m, 1h30m or 2d, counted from now.")
@click.option("--at", metavar="TIME", help="Once: 2031-01-31T09:00, or +2h from now.")
@click.option("--timezone", "--tz", metavar="ZONE", help="Such as Europe/Paris. Default: this machine's.")
@click.option("--name", default="", help="A label for the listing.")
@click.option(
    "--missed",
    type=click.Choice(["once", "skip"]),
    default="once",
    help="If a run was missed: run it late (once), or skip it.",
)
@_tenant
@_user
@agent_options
def create(options: AgentOptions, prompt: str, tenant: str, user: str | None, **given: Any) -> None:
    """Schedule PROMPT for this agent. Piped input joins it, and a PROMPT of - is standard input alone."""
    prompt = read_prompt(prompt)
    mine = Schedules(options.agent(), tenant, user=user)
    _show(options, anyio.run(partial(mine.create, prompt, by=user_name(), **given)))
    say(f"It fires while this runs, or kernel serve: kernel schedules run{options.flags()}")
    if options.model or options.plugins or options.sets:
        say("-m, -p and --set are not stored with a schedule. Give them to that command too.")


@schedules.command("list")
@_tenant
@_user
@_all
@agent_options
def list_(options: AgentOptions, tenant: str, user: str | None, all_agents: bool) -> None:
    """Show this agent's schedules, with the next time and the last outcome."""
    agent = options.agent()
    found = anyio.run(Schedules(agent, tenant, user=user, all_agents=all_agents).list)
    if options.as_json:
        return print_json({"schedules": [schedule.model_dump(mode="json") for schedule in found]})
    for schedule in found:
        write("\n  ".join([summary(schedule, with_agent=all_agents), *_how_to_answer(options, schedule)]))
    if not found:
        others = len(anyio.run(Schedules(agent, tenant, user=user, all_agents=True).list))
        remedy = f"Other agents have {others}: add -f FILE or --all." if others else "Add one: kernel schedules create"
        say(f"This agent has no schedules. {remedy}")
    return None


def _add_change(action: str, help_text: str) -> None:
    @schedules.command(action, help=help_text)
    @click.argument("schedule_id", metavar="ID")
    @_tenant
    @_all
    @agent_options
    def change(options: AgentOptions, schedule_id: str, tenant: str, all_agents: bool) -> None:
        try:
            new = anyio.run(getattr(Schedules(options.agent(), tenant, all_agents=all_agents), action), schedule_id)
        except UnknownSchedule as error:
            raise ConfigError(f"{error} For another agent's, add -f FILE or --all.") from None
        if new:
            _show(options, new)
        elif options.as_json:
            print_json({"deleted": schedule_id})
        else:
            say(f"Deleted {schedule_id}. Its runs stay in the journal.")


_add_change("pause", "Start no more runs of a schedule.")
_add_change("resume", "Resume a paused schedule, from now.")
_add_change("delete", "Delete a schedule.")


async def _until_signalled(agents: Sequence[Agent[Any]], work: Callable[[], Awaitable[None]], banner: str) -> None:
    async def watch(scope: anyio.CancelScope, *, task_status: Any) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            task_status.started()
            await anext(signals)
        say("Stopping. Runs under way are resumed at the next start.")
        scope.cancel()

    async with AsyncExitStack() as stack:
        for agent in agents:
            await Schedules(agent).check()
            await stack.enter_async_context(agent)
        async with anyio.create_task_group() as tasks:
            if sys.platform != "win32":
                await tasks.start(watch, tasks.cancel_scope)
            if banner:
                say(banner)
            await work()
            tasks.cancel_scope.cancel()


@schedules.command()
@click.argument("sources", nargs=-1, metavar="[AGENT]...")
@click.option("--once", is_flag=True, help="Fire what is due now, wait for it, and exit.")
@click.option(
    "--max-concurrent", type=click.IntRange(1), default=4, show_default=True, help="The most runs to execute at once."
)
@agent_options
def run(options: AgentOptions, sources: Sequence[str], once: bool, max_concurrent: int) -> None:
    """Fire this agent's schedules, for every tenant, until stopped. Each AGENT is a file or MODULE:ATTR."""
    own = options.agent() if options.file or options.preset or not sources else None
    if own is None and (options.model or options.plugins or options.sets or options.profile or options.env_file):
        raise ConfigError("-m, -p, --set, --profile and --env-file apply only to the agent named with -f or --preset.")
    agents = [own] if own else []
    agents += [Agent.from_file(source) if source.endswith(".toml") else Agent.load(source) for source in sources]
    latest: dict[tuple[str, str], Schedule] = {}

    def tell(schedule: Schedule) -> None:
        if options.as_json:
            latest[schedule.tenant, schedule.id] = schedule
        lines = [f"{schedule.id}  {schedule.name}".rstrip(), *outcome(schedule)]
        say("\n  ".join(lines + ([] if sources else _how_to_answer(options, schedule))))

    scheduler = Scheduler(agents, max_concurrent=max_concurrent, on_outcome=tell, change_folder=True)
    banner = "" if once else f"Firing the schedules of {', '.join(agent.name for agent in agents)}. Ctrl-C stops."
    anyio.run(_until_signalled, agents, scheduler.run_due if once else scheduler.run, banner)
    if options.as_json:
        print_json({"schedules": [schedule.model_dump(mode="json") for schedule in latest.values()]})
