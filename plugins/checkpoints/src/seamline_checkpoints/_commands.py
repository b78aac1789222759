"""`kernel undo`."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import click

from seamline import Agent, ConfigError, SeamlineError
from seamline.cli import AgentOptions, agent_options, on_terminal, print_json, say, write
from seamline_checkpoints._history import History
from seamline_checkpoints._plans import Plan
from seamline_checkpoints._plugin import Checkpoints


@click.command()
@click.argument("session", required=False)
@agent_options
@click.option("--turn", is_flag=True, help="Undo only the run's last turn that changed files.")
@click.option("--redo", is_flag=True, help="Reverse the last undo.")
@click.option("--diff", is_flag=True, help="Show the changes, and undo nothing.")
@click.option("--keep", is_flag=True, help="Leave the files that may hold your own edits, and undo the rest.")
@click.option("--overwrite", is_flag=True, help="Also undo files with your own edits. --redo brings them back.")
@click.option("--tenant", default="", metavar="NAME", help="The tenant (organisation) to work in.")
@click.option("--user", metavar="NAME", help="Only this user's sessions.")
def undo(options: AgentOptions, session: str | None, tenant: str, user: str | None, **flags: bool) -> int:
    """Put back the files that an agent's last run changed. Repeat it to go further back.

    SESSION is a session's id. By default it is the last one that changed files here.
    """
    for one, other in [("keep", "overwrite"), ("redo", "turn"), ("redo", "diff")]:
        if flags[one] and flags[other]:
            raise ConfigError(f"Give --{one} or --{other}, not both.")
    plugin = options.plugin("checkpoints")
    if not isinstance(plugin, Checkpoints):
        plugin = Checkpoints()
    agent = options.journal_agent()
    session_id = anyio.run(_find_session, plugin, agent, session, tenant, user, not flags["diff"])
    history = plugin.history(agent, session_id, tenant=tenant)
    if flags["diff"]:
        return _show_diff(history, session_id, flags["turn"], options.as_json)

    plan = anyio.run(history.plan_redo if flags["redo"] else partial(history.plan_undo, turn=flags["turn"]))
    if plan is None:
        what = "undo to reverse" if flags["redo"] else "changes left to undo"
        raise SeamlineError(f"Session {session_id} has no {what}. For another session, give its id.")
    overwrite = flags["overwrite"]
    if plan.conflicts and not (overwrite or flags["keep"]):
        overwrite = _ask_to_overwrite(plan, options.as_json)
    outcome = anyio.run(lambda: history.apply(plan, overwrite=overwrite))
    if options.as_json:
        print_json({"session_id": session_id, **asdict(outcome)})
    else:
        write(str(outcome))
        if plan.kind == "undo" and (outcome.restored or outcome.removed):
            say(f"To reverse this: kernel undo {session_id} --redo{options.flags(tenant)}")
    return 1 if outcome.failed else 0


async def _find_session(
    plugin: Checkpoints, agent: Agent[Any], typed: str | None, tenant: str, user: str | None, to_change: bool
) -> str:
    from seamline_sessions import Sessions

    found = plugin.sessions_in(agent, Path.cwd(), tenant=tenant)
    if user is not None:
        async with Sessions.of(agent, tenant, user=user) as sessions:
            owned = {info.session_id for info in await sessions.list()}
        found = [session_id for session_id in found if session_id in owned]
    if typed in found:  # its journal may have been in memory
        return typed
    if typed is not None:
        async with Sessions.of(agent, tenant, user=user) as sessions:
            return await sessions.expand_session(typed, to_change=to_change)
    if not found:
        raise SeamlineError(f"No agent with checkpoints has changed files in {Path.cwd()}. Give a session's id.")
    return found[0]


def _show_diff(history: History, session_id: str, turn: bool, as_json: bool) -> int:
    text = anyio.run(lambda: history.diff(turn=turn))
    if as_json:
        print_json({"session_id": session_id, "diff": text})
    elif text:
        write(text, end="")
    else:
        say(f"Session {session_id} has no changes to show.")
    return 0


def _ask_to_overwrite(plan: Plan, as_json: bool) -> bool:
    if as_json or not on_terminal():
        raise SeamlineError(f"No file was changed. Give --keep or --overwrite for your edits.\n{plan}")
    say(str(plan))
    choices = click.Choice(["keep", "overwrite", "cancel"])
    answer = click.prompt("What about the files that may hold your edits?", type=choices, default="cancel", err=True)
    if answer == "cancel":
        raise SeamlineError("No file was changed.")
    return bool(answer == "overwrite")
