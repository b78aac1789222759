"""`kernel sessions`."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seamline.cli import AgentOptions, print_json, say, write
from seamline_sessions._cli.erasing import (
    agents_of,
    confirm,
    erase,
    export_user,
    force_option,
    origins_of,
    prune,
    shared_option,
    yes_option,
)
from seamline_sessions._cli.files import write_new
from seamline_sessions._cli.scope import Scope, scoped
from seamline_sessions._cli.tables import limit_option, table, user_option, when

if TYPE_CHECKING:
    from seamline import Agent
    from seamline.journal import SessionInfo
    from seamline_sessions import Copied, Sessions

HITS_SHOWN = 3

_new_id = click.option("--id", "new_id", metavar="ID", help="The new session's id. Default: a random one.")
_title = click.option("--title", metavar="TEXT", help="The new session's title. Default: the old one's.")


def _data(info: SessionInfo) -> dict[str, Any]:
    return {**vars(info), "title": info.metadata["title"]}


@click.group(commands=[erase, prune, export_user])
def sessions() -> None:
    """List, read, fork, copy and delete stored conversations."""


@sessions.command("list")
@scoped
@click.option("--children", is_flag=True, help="Include the sessions of child runs.")
@user_option
@limit_option
def list_sessions(scope: Scope, children: bool, user: str | None, limit: int) -> None:
    """List sessions, most recently used first."""
    scope.user = user
    found = scope.do(lambda store: store.list(children=children, limit=limit + 1))
    if scope.options.as_json:
        print_json({"sessions": [_data(info) for info in found[:limit]], "more": len(found) > limit})
        return
    rows = [(info.session_id, when(info.updated), info.user, info.metadata["title"]) for info in found[:limit]]
    table(("SESSION", "UPDATED", "USER", "TITLE"), rows, "There are no sessions.", len(found) > limit)
    if not found:
        scope.mention_other_tenants()


@sessions.command()
@click.argument("session")
@scoped
def show(scope: Scope, session: str) -> None:
    """Print SESSION's messages, numbered."""
    session = scope.session_id(session)
    if scope.options.as_json:
        print_json(json.loads(scope.do(lambda store: store.export(session, "json"))))
    else:
        write(scope.do(lambda store: store.export(session, "text")), end="")


@sessions.command()
@click.argument("words", metavar="PHRASE", nargs=-1, required=True)
@scoped
@user_option
@limit_option
def search(scope: Scope, words: tuple[str, ...], user: str | None, limit: int) -> None:
    """Search sessions' messages and titles for all the words of PHRASE, in any order and case."""
    scope.user = user
    found = scope.do(lambda store: store.search_sessions(" ".join(words), limit=limit + 1))
    more, found = len(found) > limit, found[:limit]
    if scope.options.as_json:
        listed = [{**_data(each.session), "hits": len(each.hits)} for each in found]
        print_json({"sessions": listed, "hits": [vars(hit) for each in found for hit in each.hits], "more": more})
        return
    rows = []
    for each in found:
        name = each.session.session_id
        for hit in each.hits[:HITS_SHOWN]:
            role = hit.role if hit.speaker in ("", "agent") else f"{hit.role} ({hit.speaker})"
            rows.append((name, str(hit.message or ""), role, hit.excerpt))
            name = ""
        if len(each.hits) > HITS_SHOWN:
            rows.append(("", "", "", f"({len(each.hits) - HITS_SHOWN:,} more in this session)"))
    table(("SESSION", "MESSAGE", "ROLE", "TEXT"), rows, "Nothing was found.", more)


@sessions.command()
@click.argument("session")
@click.argument("title")
@scoped
def rename(scope: Scope, session: str, title: str) -> None:
    """Give SESSION a TITLE. Its id stays."""
    session = scope.session_id(session, to_change=True)
    info = scope.do(lambda store: store.rename(session, title))
    say(f"Session {info.session_id} is now titled: {info.metadata['title']}")
    if scope.options.as_json:
        print_json(_data(info))


@sessions.command()
@click.argument("session")
@scoped
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Keep only messages 1 to N, as `show` numbers them.")
@_new_id
@_title
def fork(scope: Scope, session: str, **how: Any) -> None:
    """Copy SESSION to a new one, and print its id."""
    session = scope.session_id(session, to_change=True)
    _announce(scope, scope.do(lambda store: store.fork(session, **how)))


@sessions.command()
@click.argument("session")
@scoped
@click.option("--runs", type=click.IntRange(1), metavar="N", help="How many runs to drop. Default: 1.")
@click.option("--before", metavar="RUN", help="Drop this run and all later ones.")
@click.option("--summary", metavar="TEXT", help="A summary of the dropped runs, for the model.")
@click.option("--summarize", "--summarise", is_flag=True, help="Have the agent's model write that summary.")
@_new_id
@_title
def rewind(scope: Scope, session: str, runs: int | None, summary: str | None, summarize: bool, **how: Any) -> None:
    """Fork SESSION as it was before its last run, and print the new id. Nothing that tools did is undone."""
    if runs and how["before"] is not None:
        raise click.UsageError("Give --runs or --before, not both.")
    if summarize and summary is not None:
        raise click.UsageError("Give --summary or --summarize, not both.")
    session = scope.session_id(session, to_change=True)
    if how["before"] is not None:
        how["before"] = _run_of(scope, session, how["before"])
    told = _last_agent(scope, session) if summarize else summary
    _announce(scope, scope.do(lambda store: store.rewind(session, runs or 1, summary=told, **how)))


def _run_of(scope: Scope, session: str, typed: str) -> str:
    """The whole id of one of the session's runs. The index of runs would miss those that a fork has copied."""
    from seamline.entries import RunStarted
    from seamline_sessions._ids import expand

    entries = scope.do(lambda store: store.journal.read(store.tenant, session))
    run_ids = {entry.run_id for entry in entries if isinstance(entry, RunStarted)}
    return expand("run", typed, sorted(run_ids), "Name one of this session's.", to_change=True)


def _last_agent(scope: Scope, session: str) -> Agent[Any]:
    from seamline import ConfigError

    agent = scope.options.rebuild(next(iter(origins_of(scope, [session])), None))
    if agent is None and not scope.options.model:
        raise ConfigError("No trusted file gives this session's agent. Name one with -f or -m, or give --summary TEXT.")
    return agent or scope.options.agent()


def _announce(scope: Scope, info: SessionInfo) -> None:
    if scope.options.as_json:
        print_json(_data(info))
    else:
        write(info.session_id)
    if "left_behind" in info.metadata:
        say("These calls are left behind, and what they did is not undone. The model is told so.")
        for line in info.metadata["left_behind"]:
            say(f"  {line}")
    say(f"To continue: kernel run --session={shlex.quote(info.session_id)}{scope.options.flags(scope.tenant)} PROMPT")
    if not scope.options.file:
        say("A session is tied to no agent, so choose one as for any run, with -f or -m.")


@sessions.command()
@click.argument("session")
@scoped
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "json", "text"]),
    help="Default: what the file's name or --json suggests, else markdown.",
)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write a file, which must be new."
)
def export(scope: Scope, session: str, form: Any, output: Path | None) -> None:
    """Print SESSION as a document."""
    session = scope.session_id(session)
    as_json = scope.options.as_json
    suggested = {".json": "json", ".txt": "text"}.get(output.suffix.lower()) if output else as_json and "json"
    form = form or suggested or "markdown"
    document = scope.do(lambda store: store.export(session, form))
    if output:
        write_new(output, document)
        if as_json:
            print_json({"format": form, "file": str(output)})
    elif as_json:
        print_json(json.loads(document) if form == "json" else {"format": form, "content": document})
    else:
        write(document, end="")


@sessions.command()
@click.argument("names", metavar="[SESSION]...", nargs=-1)
@scoped
@click.option("--to", required=True, metavar="FILE", help="The agent file of the journal to copy to.")
@click.option("--all", "everything", is_flag=True, help="Copy all the tenant's sessions.")
@click.option("--move", is_flag=True, help="Delete each from this journal, once it has been read back from the other.")
def copy(scope: Scope, names: tuple[str, ...], to: str, everything: bool, move: bool) -> None:
    """Copy sessions to another journal, with their children, runs and open questions. Safe to repeat."""
    if everything == bool(names):
        raise click.UsageError("Name sessions or give --all, not both." if names else "Name sessions, or give --all.")
    mine = scope.options
    theirs = AgentOptions(to, None, None, None, (), (), mine.env_file, mine.as_json, mine.debug)

    async def work(store: Sessions) -> Sequence[Copied]:
        ids = [await store.expand_session(name, to_change=True) for name in names]
        async with theirs.journal_agent() as holder:
            return await store.copy(await holder.journal(), ids or None, move=move)

    results = scope.do(work)
    refused, unfinished = [x for x in results if x.reason], [run for x in results for run in x.unfinished]
    if mine.as_json:
        print_json({"sessions": [vars(result) for result in results], "moved": move})
    elif results:
        table(("SESSION", "OUTCOME"), [(result.session_id, result.outcome) for result in results], "", False)
    for result in refused:
        say(f"Session {result.session_id} is {result.outcome}. {result.reason}")
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in Counter(x.outcome for x in results).items())
    say(f"Sessions: {counts}." if results else "There are no sessions. Each tenant's are copied with its --tenant.")
    if move and len(results) > len(refused):
        say(f"Deleted from the source: {len(results) - len(refused):,}.")
    if unfinished:
        resume = f"kernel resume {shlex.quote(unfinished[0])}{theirs.flags(scope.tenant)} --allow-changed"
        say(f"Unfinished runs: {len(unfinished):,}. A run notices a new journal as a change, so resume with: {resume}")
        if not move:
            say("They are in both journals now, and would act twice if resumed in both. --move prevents that.")
    if refused:
        raise click.exceptions.Exit(1)


@sessions.command()
@click.argument("session")
@scoped
@yes_option
@force_option
@shared_option
def delete(scope: Scope, session: str, yes: bool, force: bool, erase_shared: bool) -> None:
    """Erase SESSION permanently, with its runs and children and what plugins keep of them. Its forks stay."""
    session = scope.session_id(session, to_change=True)
    info = scope.do(lambda store: store.session(session))
    confirm(f"Delete session {session} ({info.metadata['title']!r})", f"Deleting session {session}", yes)
    agents = agents_of(scope, [session])
    deleted = scope.do(lambda store: store.delete(session, force=force, agents=agents, erase_shared=erase_shared))
    say(f"Session {session} is deleted{', but some plugins keep their part:' if deleted.skipped else '.'}")
    for problem in deleted.skipped:
        say(f"- {problem}")
    if deleted.is_shared:
        say("It was copied to another journal. Plugins such as memory keep their data until that copy is deleted too.")
    if deleted.forks:
        say(f"Its forks stay, with what they copied from it: {', '.join(deleted.forks)}")
    if scope.options.as_json:
        print_json({**_data(deleted), "deleted": True})
