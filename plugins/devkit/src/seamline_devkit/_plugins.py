"""`kernel plugins`: what is installed, and switching it in an agent file."""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any

import click

from seamline import Agent, ConfigError, suggest
from seamline.cli import AgentOptions, agent_options, installed, print_json, say, write
from seamline_devkit._installed import (
    merge,
    plugin_class,
    preset_document,
    reason,
    required_options,
)
from seamline_devkit._plugin_facts import facts, render
from seamline_formats.agent_files import AgentFile, editing, header

_json = click.option("--json", "as_json", is_flag=True, help="Print exactly one JSON object, on failure too.")
_debug = click.option("--debug", is_flag=True, expose_value=False, help="Add the traceback to an error.")
_name = click.argument("name", metavar="PLUGIN")


@click.group()
def plugins() -> None:
    """Install, list and explain plugins, and enable or disable them in an agent file."""


@plugins.command("list")
@agent_options
def list_(options: AgentOptions) -> None:
    """List the plugins: active in the agent, only installed, or broken."""
    problem = None
    with redirect_stdout(sys.stderr):
        try:
            agent = options.agent()
            described = agent.describe()
        except Exception as error:  # a listing is most needed when the agent does not work
            problem, agent = reason(error), Agent()
            described = agent.describe()
    built_in = agent.wiring.plugins.keys() - agent.wiring.enabled.keys()
    rows = [row for row in described["plugins"] if row["name"] not in built_in]
    rows.sort(key=lambda row: row["name"])
    for row in rows:
        if row["status"] == "broken":
            say(f"Warning: {row['error']}")
    if problem:
        say(f"Warning: the agent does not load, so no plugin is shown as active. {problem}")
    if options.as_json:
        print_json({"plugins": rows, "error": problem})
    elif not rows:
        say("No plugin is installed.")
    else:
        table = [("NAME", "STATUS", "VERSION", "SUMMARY")]
        table += [(row["name"], row["status"], row["version"] or "", row["summary"]) for row in rows]
        widths = [max(len(cells[column]) for cells in table) + 2 for column in range(3)]
        for *cells, summary in table:
            start = "".join(map(str.ljust, cells, widths))
            write((start + ("\n" + " " * len(start)).join(textwrap.wrap(summary, max(30, 80 - len(start))))).rstrip())


@plugins.command()
@_name
@_json
@_debug
def show(name: str, as_json: bool) -> None:
    """Show a plugin's options, defaults, seams and tools."""
    with redirect_stdout(sys.stderr):
        found = facts(name)
    if as_json:
        print_json(found)
    else:
        write(render(found))


def _switching(command: Callable[..., None]) -> click.Command:
    file = click.option(
        "-f", "--file", metavar="FILE", help="The agent file. Default: ./agent.toml, created if missing."
    )
    profile = click.option("--profile", metavar="NAME", help="Change this profile of the file.")
    return plugins.command()(_name(file(profile(_json(_debug(command))))))


@_switching
def enable(name: str, file: str | None, profile: str | None, as_json: bool) -> None:
    """Enable a plugin in the agent file, whose comments are kept."""
    needs = []
    if ":" not in name:
        cls = plugin_class(name)
        if not (needs := required_options(cls)):
            with redirect_stdout(sys.stderr):
                Agent(plugins=[name])  # refuses one whose hooks do not fit
    elif not all(part.isidentifier() for part in re.split("[.:]", name)) or name.count(":") > 1:
        raise ConfigError(f"'{name}' is not an import path. Write it as module:Class, as in shop:RefundLimit.")
    tables = _switch(name, True, file, profile, as_json)
    if missing := [option for option in needs if option not in tables[name]]:
        say(
            f"Warning: it needs {', '.join(missing)} under {header(['plugins', name])}. See: kernel plugins show {name}"
        )


@_switching
def disable(name: str, file: str | None, profile: str | None, as_json: bool) -> None:
    """Disable a plugin in the agent file, even a broken or missing one. Its options are kept."""
    for other, table in _switch(name, False, file, profile, as_json).items():
        with suppress(ConfigError):
            if table.get("enabled", True) and other in installed("plugins") and name in plugin_class(other).require:
                say(f"Warning: '{other}' requires '{name}', which thus stays on, with its default options.")


def _switch(name: str, on: bool, file: str | None, profile: str | None, as_json: bool) -> dict[str, dict[str, Any]]:
    """Gives the plugins' tables as they now add up."""
    with editing(file, missing_ok=file is None) as agent_file:
        path = agent_file.path
        tables, certain = _tables(agent_file, profile)
        if not on and name not in tables:
            name = next((known for known in tables if known.endswith(f":{name}")), name)
            if name not in tables and name not in installed("plugins") and (certain or not name.isprintable()):
                known = {*tables, *installed("plugins")}
                raise ConfigError(f"No plugin '{name}' is installed, or listed in {path}. {suggest(name, known)}")
        now = tables[name].get("enabled", True) if name in tables else False
        if changed := now is not on or not (certain or name in tables):
            place = [*(["profiles", profile] if profile else []), "plugins", name]
            agent_file.update(place, {} if on and name not in tables else {"enabled": on})
    state = "enabled" if on else "disabled"
    if changed:
        say(f"'{name}' is now {state} in {path}.")
    else:
        say(f"'{name}' is already {state}." if name in tables else f"Neither {path} nor its preset lists '{name}'.")
    if as_json:
        print_json({"plugin": name, "enabled": on, "changed": changed, "file": str(path)})
    return merge(tables, {name: {"enabled": on}})


def _tables(agent_file: AgentFile, profile: str | None) -> tuple[dict[str, dict[str, Any]], bool]:
    """The plugins of preset, file and profile, and whether the preset could be read."""
    chosen = agent_file.table("profiles", profile) if profile else {}
    named = chosen.get("preset") or agent_file.document.get("preset")
    is_list = isinstance(named, list) and all(isinstance(name, str) for name in named)
    if not (is_list or isinstance(named, str | None)):
        raise ConfigError(
            f'{agent_file.path}: preset is a name in quotes, as in preset = "default", or a list of them.'
        )
    try:
        preset, certain = preset_document(named), True
    except ConfigError as error:
        say(f"Warning: {reason(error)}")
        preset, certain = {}, False
    profiles = merge(preset.get("profiles", {}), agent_file.table("profiles"))
    if profile is not None and profile not in profiles:
        raise ConfigError(f"{agent_file.path} has no profile '{profile}'. {suggest(profile, profiles)}")
    for place in [("plugins",), *([("profiles", profile, "plugins")] if profile else [])]:
        for name in agent_file.table(*place):
            agent_file.table(*place, name)  # refuses what is not a table
    tables = merge(preset.get("plugins", {}), agent_file.table("plugins"))
    return merge(tables, profiles[profile].get("plugins", {}) if profile else {}), certain
