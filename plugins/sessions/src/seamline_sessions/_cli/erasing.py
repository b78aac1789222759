"""`kernel sessions erase`, `prune` and `export-user`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seamline.cli import on_terminal, print_json, say, write
from seamline_sessions._cli.files import write_new
from seamline_sessions._cli.scope import Scope, scoped
from seamline_sessions._cli.tables import user_option

if TYPE_CHECKING:
    from seamline import Agent
    from seamline_sessions import Erased, Sessions

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
force_option = click.option("--force", is_flag=True, help="Continue even if a plugin cannot erase its part.")
shared_option = click.option(
    "--erase-shared", is_flag=True, help="Erase the plugins' data even if a copy in another journal shares it."
)
_dry_run = click.option("--dry-run", is_flag=True, help="List the sessions that would be erased, and change nothing.")


@click.command()
@scoped
@click.option("--user", metavar="NAME", help="The user to erase.")
@click.option("--everyone", is_flag=True, help="Erase the whole tenant, including data that has no user.")
@_dry_run
@yes_option
@force_option
def erase(scope: Scope, user: str | None, everyone: bool, **how: bool) -> int:
    """Erase a user's sessions permanently, with all that plugins keep about them. Safe to repeat."""
    if everyone == (user is not None):
        raise click.UsageError("Give --user NAME or --everyone, and not both.")
    tenant = f"tenant {scope.tenant!r}" if scope.tenant else "the default tenant"
    whose = f"everyone in {tenant}" if everyone else f"user {user!r} of {tenant}"

    def work(sessions: Sessions, **options: Any) -> Awaitable[Erased]:
        return sessions.erase(user=user, everyone=everyone, **options)

    return _sweep(scope, work, f"and all else that is kept about {whose}", **how)


@click.command()
@scoped
@click.option("--older-than", required=True, metavar="AGE", help="Time since the last write, such as 90d, 12h or 2w.")
@user_option
@_dry_run
@yes_option
@force_option
@shared_option
def prune(scope: Scope, older_than: str, user: str | None, erase_shared: bool, **how: bool) -> int:
    """Erase the tenant's old sessions permanently, with what plugins keep of them. Safe to repeat."""
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", older_than.strip())
    if not found:
        raise click.UsageError(f"--older-than {older_than!r:.40} is no age. Give a number and s, m, h, d or w: 90d.")
    age = timedelta(**{_UNITS[found[2]]: float(found[1])})
    scope.user = user

    def work(sessions: Sessions, **options: Any) -> Awaitable[Erased]:
        return sessions.prune(older_than=age, erase_shared=erase_shared, **options)

    return _sweep(scope, work, f"older than {older_than}", **how)


@click.command("export-user")
@click.argument("user")
@scoped
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write a new file.")
def export_user(scope: Scope, user: str, output: Path | None) -> None:
    """Print all that is held about USER, as JSON: their sessions, and what plugins keep."""
    scope.user = user
    agents = agents_of(scope, [info.session_id for info in scope.do(lambda sessions: sessions.list())])
    data = scope.do(lambda sessions: sessions.export_user(user, agents=agents))
    if not data["sessions"]:
        scope.mention_other_tenants()
    if output is None:
        print_json(data)
        return
    write_new(output, json.dumps(data, indent=2) + "\n")
    if scope.options.as_json:
        print_json({"format": "json", "file": str(output)})


def _sweep(
    scope: Scope, work: Callable[..., Awaitable[Erased]], which: str, dry_run: bool, yes: bool, force: bool
) -> int:
    from seamline_sessions._erasure import PartlyErased, listed

    erased = scope.do(partial(work, dry_run=True))
    what = f"{len(erased.sessions):,} session(s) {which}"
    status = 0
    if dry_run:
        if erased.sessions and not scope.options.as_json:
            write("\n".join(erased.sessions))
        say(f"Would erase {what}. Nothing was changed.")
    else:
        confirm(f"Erase {what}", f"Erasing {what}", yes)
        agents = agents_of(scope, erased.sessions)
        try:
            erased = scope.do(partial(work, force=force, agents=agents, progress=_show_progress))
        except PartlyErased as error:
            erased, status = error.erased, 1
            say(str(error))
        else:
            say(f"Erased {len(erased.sessions):,} session(s) {which}.")
            for problem in erased.problems:
                say(f"Left out: {problem}")
    if not (erased.sessions or erased.busy or erased.failed):
        scope.mention_other_tenants()
    if erased.shared:
        say(f"These were copied to another journal, and plugins keep their data for the copy: {listed(erased.shared)}")
    if erased.busy and not status:
        say(f"A run is executing in these, so they stay: {listed(erased.busy)}")
    if scope.options.as_json:
        print_json({**vars(erased), "dry_run": dry_run})
    return status


def _show_progress(done: int, total: int) -> None:
    if done < total:
        say(f"{done:,} of {total:,}")


def confirm(question: str, doing: str, yes: bool) -> None:
    if yes:
        return
    if not on_terminal():
        raise click.UsageError(f"{doing} cannot be undone. Add --yes to confirm.")
    say(f"{question} permanently? [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise click.Abort


def origins_of(scope: Scope, session_ids: Sequence[str]) -> list[dict[str, Any]]:
    """What built these sessions' agents, each session's latest first."""
    from seamline import JournalError
    from seamline.entries import RunResumed, RunStarted

    async def look(sessions: Sessions) -> list[dict[str, Any]]:
        origins = []
        for session_id in session_ids:
            with suppress(JournalError):  # a deletion reports a session that cannot be read
                for entry in reversed(await sessions.journal.read(sessions.tenant, session_id)):
                    if isinstance(entry, RunStarted | RunResumed) and entry.origin and entry.origin not in origins:
                        origins.append(entry.origin)
        return origins

    return scope.do(look)


def agents_of(scope: Scope, session_ids: Sequence[str]) -> list[Agent[Any]]:
    """The sessions' agents as their files are now, and the flags' own. Those that cannot be built are left out."""
    from seamline import SeamlineError

    builders: list[Callable[[], Agent[Any] | None]] = [
        *(partial(scope.options.rebuild, origin) for origin in origins_of(scope, session_ids)),
        scope.options.agent,
    ]
    agents = []
    for build in builders:
        with suppress(SeamlineError):
            agents.append(build())
    return [agent for agent in agents if agent]
