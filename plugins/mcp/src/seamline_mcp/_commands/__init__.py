"""`kernel mcp`. Each command imports what it needs when it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seamline import ConfigError
from seamline.cli import AgentOptions, agent_options, print_json, say, write

if TYPE_CHECKING:
    from seamline_formats.agent_files import AgentFile

_SERVERS = ("plugins", "mcp", "servers")


@click.group()
def mcp() -> None:
    """Add, list and remove an agent's MCP servers, or serve the agent as one."""


def _file_options(command: Callable[..., None]) -> Callable[..., None]:
    for flag in (
        click.option("--debug", is_flag=True, expose_value=False, help="Add the traceback to an error."),
        click.option("--json", "as_json", is_flag=True, help="Print exactly one JSON object, on failure too."),
        click.option("-f", "--file", metavar="FILE", help="The agent file. Default: ./agent.toml."),
    ):
        command = flag(command)
    return command


@mcp.command()
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND [ARGUMENT]...")
@click.option(
    "-e",
    "--env",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="An environment variable. NAME alone passes on your value.",
)
@click.option(
    "-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="A header to send to a remote server."
)
@click.option(
    "--transport", type=click.Choice(["stdio", "http", "sse"]), help="Default: chosen from the command or URL."
)
@click.option("--oauth", is_flag=True, help="Sign in with the browser.")
@click.option("--cwd", metavar="FOLDER", help="The command's folder, relative to the agent file.")
@click.option("--include", multiple=True, metavar="PATTERN", help="Offer only these tools.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave these tools out.")
@click.option("--timeout", type=float, metavar="SECONDS", help="The time limit for one request.")
@click.option("--trusted", is_flag=True, help="Rely on the server's hints, such as that a tool only reads.")
@click.option("--replace", is_flag=True, help="Replace a server of the same name.")
@_file_options
def add(name: str, target: Sequence[str], replace: bool, file: str | None, as_json: bool, **given: Any) -> None:
    """Add a server to the agent file. This starts nothing.

    Write a secret as '${VARIABLE}', in single quotes, to keep it out of the file.
    """
    from seamline_mcp._commands._tables import check, from_flags

    table = from_flags(target, **given)
    check(name, table, f"Server '{name}'")
    _store({name: table}, [], replace, file, as_json)


@mcp.command("import")
@click.argument("source", metavar="FILE")
@click.option("--server", "only", multiple=True, metavar="NAME", help="Import only this server. Repeatable.")
@click.option("--ignore", multiple=True, metavar="KEY", help="Leave out this key of each server. Repeatable.")
@click.option("--replace", is_flag=True, help="Replace servers of the same names.")
@_file_options
def import_(
    source: str, only: Sequence[str], ignore: Sequence[str], replace: bool, file: str | None, as_json: bool
) -> None:
    """Add the servers from another client's JSON or TOML file. If there is an error, none are added."""
    from seamline_mcp._commands._importing import read_servers

    _store(*read_servers(Path(source).expanduser(), only, ignore), replace, file, as_json)


def _servers(document: AgentFile) -> dict[str, dict[str, Any]]:
    return {name: document.table(*_SERVERS, name) for name in document.table(*_SERVERS)}


def _is_enabled(document: AgentFile) -> bool:
    return document.table("plugins", "mcp").get("enabled") is not False


def _store(tables: dict[str, dict[str, Any]], notes: list[str], replace: bool, file: str | None, as_json: bool) -> None:
    from seamline_formats.agent_files import editing
    from seamline_mcp._commands._showing import shown, warnings

    with editing(file, missing_ok=True, mode=0o600) as document:  # a server's table may hold a secret
        present = _servers(document)
        changed = {name: table for name, table in tables.items() if present.get(name) != table}
        if not replace and (taken := [name for name in changed if name in present]):
            raise ConfigError(
                f"{document.path} already has another server named {', '.join(taken)}. Add --replace to replace it."
            )
        for name, table in changed.items():
            document.replace([*_SERVERS, name], table)
    rows = [shown(name, table) for name, table in tables.items()]
    notes = [*notes, *(note for name, table in tables.items() for note in warnings(name, table))]
    if not _is_enabled(document):
        notes.append("[plugins.mcp] says enabled = false, so no server is used.")
    for row in rows:
        say(f"{'Added to' if row['name'] in changed else 'Already in'} {document.path}: {row['name']}: {row['target']}")
    for note in notes:
        say(f"Note: {note}")
    if as_json:
        print_json({"file": str(document.path), "servers": rows, "notes": notes})


@mcp.command("list")
@_file_options
def list_(file: str | None, as_json: bool) -> None:
    """List the agent file's servers, without secrets. `kernel describe --connect` lists their tools."""
    from seamline_formats.agent_files import AgentFile
    from seamline_mcp._commands._showing import render, shown

    document = AgentFile.open(file, missing_ok=file is None)
    off = {} if _is_enabled(document) else {"enabled": False}
    rows = [shown(name, table | off) for name, table in _servers(document).items()]
    if as_json:
        print_json({"file": str(document.path), "servers": rows})
    elif rows:
        write(render(rows))
    else:
        say(f"No servers in {document.path}. Add one with `kernel mcp add` or `kernel mcp import`.")


@mcp.command()
@click.argument("name")
@_file_options
def remove(name: str, file: str | None, as_json: bool) -> None:
    """Remove a server from the agent file."""
    from seamline_formats.agent_files import editing

    with editing(file) as document:
        if name not in (servers := _servers(document)):
            raise ConfigError(f"{document.path} has no server '{name}'. It has: {', '.join(servers) or 'none'}.")
        document.remove([*_SERVERS, name])
    say(f"Removed from {document.path}: {name}")
    if as_json:
        print_json({"file": str(document.path), "removed": name})


@mcp.command()
@agent_options
@click.option("--tools", "tools_only", is_flag=True, help="Offer the agent's own tools instead, and call no model.")
@click.option("--only", multiple=True, metavar="PATTERN", help="Like --tools, but only those that match. Repeatable.")
@click.option("--description", metavar="TEXT", help="The agent's description, for the client.")
@click.option(
    "--http",
    "port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Serve HTTP on this port of 127.0.0.1. 0 picks a free one.",
)
@click.option("--no-client-answers", is_flag=True, help="Never put a question to the client: use `kernel approve`.")
@click.option("--tenant", default="", metavar="NAME", help="The tenant (organisation) to work in.")
def serve(options: AgentOptions, tools_only: bool, only: Sequence[str], port: int | None, **given: Any) -> None:
    """Serve the agent as one MCP tool, on standard input and output. Its gates still check every call.

    With --http, clients send a bearer token: SEAMLINE_MCP_TOKEN, or else one that is kept in a file.
    """
    from seamline_mcp._serving._transports import serve

    serve(options, port, only or (["*"] if tools_only else []), **given)
