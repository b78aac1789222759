"""`kernel memory`."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import click

from seamline import ConfigError
from seamline.cli import AgentOptions, agent_options, print_json, say, write
from seamline_memory._files import load
from seamline_memory._items import Filter, Item, Place, Scope, line_of
from seamline_memory._memories import MAX_RESULTS, Memories
from seamline_memory._options import enabled_in
from seamline_memory._plugin import Memory

if TYPE_CHECKING:
    from seamline import Agent

T = TypeVar("T")
_tenant = click.option("--tenant", default="", metavar="NAME", help="Whose memories.")
_user = click.option("--user", default="", metavar="NAME", help="This user's. Default: those that have no user.")
_scope = click.option("--scope", type=click.Choice(["user", "project", "agent"]), help="Only this scope.")
_kind = click.option("--kind", help="Only this kind, such as fact or conversation.")
_tag = click.option("--tag", help="Only with this tag.")


@click.group()
def memory() -> None:
    """See and change what an agent remembers."""


@memory.command("list")
@click.option("--all", "everything", is_flag=True, help="Add the archive and superseded memories to the notes.")
@click.option("--source", help="Only from this source, such as session:ID.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=200, show_default=True, help="At most this many.")
@_scope
@_kind
@_tag
@_tenant
@_user
@agent_options
def list_(
    options: AgentOptions, everything: bool, limit: int, scope: Scope | None, tenant: str, user: str, **wanted: Any
) -> None:
    """List the notes, newest first. A filter searches the archive too."""
    only = Filter(**wanted, pinned=None if everything or any(wanted.values()) else True, history=everything)
    items = _use(options, tenant, user, lambda memories: memories.list(scope=scope, only=only, limit=limit + 1))
    _show(options, items[:limit], "No memories." if only.pinned is None else "No notes. --all lists the archive too.")
    if len(items) > limit:
        say(f"There are more than {limit}. Raise --limit to see them.")


@memory.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1, MAX_RESULTS), help="At most this many.")
@_scope
@_kind
@_tag
@_tenant
@_user
@agent_options
def search(
    options: AgentOptions,
    query: Sequence[str],
    limit: int | None,
    scope: Scope | None,
    tenant: str,
    user: str,
    **wanted: Any,
) -> None:
    """Search the notes and the archive."""
    text, only = " ".join(query), Filter(**wanted)
    items = _use(options, tenant, user, lambda memories: memories.recall(text, scope=scope, only=only, limit=limit))
    _show(options, items, "No memory matches.")


@memory.command()
@click.argument("memories", metavar="[ID_OR_TEXT]...", nargs=-1)
@click.option("--source", help="Erase all from this source, such as session:ID.")
@_tenant
@_user
@agent_options
def forget(options: AgentOptions, memories: Sequence[str], source: str | None, tenant: str, user: str) -> None:
    """Erase memories permanently. The journal keeps its own copy of each conversation."""
    if not memories and not source:
        raise click.UsageError("Give a memory's id or exact text, or --source.")

    async def erase(opened: Memories) -> Sequence[Item]:
        for given in memories:
            await opened._one(given)
        if not (erased := await opened.forget(*memories, source=source or None)):
            raise ConfigError(f"No memory has the source {source!r}. `kernel memory list --all --json` shows sources.")
        return erased

    ids = [item.id for item in _use(options, tenant, user, erase)]
    if options.as_json:
        print_json({"erased": ids})
    else:
        write(f"Erased {len(ids)}: {' '.join(ids)}")


@memory.command()
@click.option("--scope", type=click.Choice(["user", "project", "agent"]), help="Default: where new memories go.")
@click.option("--path", "only_path", is_flag=True, help="Print where the notes are, and open no editor.")
@_tenant
@_user
@agent_options
def edit(options: AgentOptions, scope: Scope | None, only_path: bool, tenant: str, user: str) -> None:
    """Edit MEMORY.md in $VISUAL or $EDITOR. Notes that sessions save meanwhile are kept."""

    async def work(memories: Memories) -> str:
        place = memories._library.place(scope or memories._options.default_scope)
        if not only_path:
            await anyio.to_thread.run_sync(_edit, memories, place)
        return memories._library.notes.where(place)

    where = _use(options, tenant, user, work)
    if options.as_json:
        print_json({"path": where})
    else:
        write(where)


def _edit(memories: Memories, place: Place) -> None:
    before = memories._library.notes.read(place)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if os.name == "nt" else "vi")
    descriptor, name = tempfile.mkstemp(prefix="MEMORY-", suffix=".md")
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(before)
    try:
        subprocess.run([*shlex.split(editor, posix=os.name != "nt"), name], check=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        Path(name).unlink(missing_ok=True)
        raise ConfigError(
            f"The editor '{editor}' failed, so nothing was changed. Check $VISUAL and $EDITOR."
        ) from error
    try:
        if os.path.exists(name) and (after := load(name)) != before:
            memories._library.merge_edit(place, before, after)
    except ConfigError as error:
        raise ConfigError(f"{error}\nNothing was changed. Your edit is in {name}") from error
    Path(name).unlink(missing_ok=True)


def _use(options: AgentOptions, tenant: str, user: str, work: Callable[[Memories], Awaitable[T]]) -> T:
    agent = _only_memory(options.agent())

    async def main() -> T:
        async with Memories.open(agent, tenant=tenant, user=user) as memories:
            return await work(memories)

    return anyio.run(main)


def _only_memory(agent: Agent[Any]) -> Agent[Any]:
    """The agent without the plugins that memory has no use for, so that none of them starts a server."""
    plugins = agent.wiring.enabled
    if not any(isinstance(plugin, Memory) for plugin in plugins.values()):
        return agent.clone(model=None, plugins=[Memory()])
    name, options = enabled_in(agent)
    seams = ["memory_notes", "memory_index", *(["models"] if isinstance(options.embedder, str) else [])]
    needed = [name, *(key for seam in seams for key in agent.wiring.filling(seam) if key in plugins)]
    for key in needed:
        for role in plugins[key].required():
            needed += [other for other in agent.wiring.with_role(role) if other in plugins and other not in needed]
    return agent.clone(model=None, plugins=[plugin for key, plugin in plugins.items() if key in needed])


def _show(options: AgentOptions, items: Sequence[Item], if_none: str) -> None:
    if options.as_json:
        from pydantic import TypeAdapter

        print_json({"memories": TypeAdapter(list[Item]).dump_python(list(items), mode="json")})
    elif items:
        write("\n".join(line_of(item, dated=True) for item in items))
    else:
        say(if_none)
