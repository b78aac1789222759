"""`kernel doctor`: whether an agent would work here."""

from __future__ import annotations

import inspect
import logging
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import anyio
import click

from seamline import Agent, ConfigError
from seamline.cli import AgentOptions, agent_options, print_json, write
from seamline_devkit._diagnosable import Diagnosable
from seamline_devkit._installed import reason
from seamline_devkit._local_checks import check_program, check_store, programs, stores

CONNECT_SECONDS = 30


class _Report:
    def __init__(self, debug: bool) -> None:
        self.rows: list[dict[str, str]] = []
        self._debug = debug

    def add(self, check: str, status: str, detail: str) -> None:
        self.rows.append({"check": check, "status": status, "detail": detail})

    @contextmanager
    def trying(self, check: str, success: str) -> Iterator[None]:
        """One check. Its failure stops no other."""
        try:
            yield
        except Exception as error:
            if self._debug:
                logging.getLogger("seamline.devkit").debug("The check '%s' failed.", check, exc_info=True)
            late = isinstance(error, TimeoutError)
            self.add(check, "problem", f"No answer in {CONNECT_SECONDS} seconds." if late else reason(error))
        else:
            self.add(check, "ok", success)

    @property
    def problems(self) -> int:
        return sum(row["status"] == "problem" for row in self.rows)


@click.command()
@agent_options
@click.option(
    "--connect", is_flag=True, help="Also open the stores, start the servers, and list the provider's models."
)
def doctor(options: AgentOptions, connect: bool) -> int:
    """Check an agent's file, keys, programs, sandbox and stores.

    Without --connect it uses no network and changes nothing. It never calls a model. A problem gives exit status 2.
    """
    report, agent = _Report(options.debug), None
    with redirect_stdout(sys.stderr):
        with report.trying("file", "The agent loads, and its plugins fit together."):
            agent = options.agent()
        if agent:
            _examine(agent, report, connect)
    if options.as_json:
        print_json({"ok": not report.problems, "checks": report.rows})
    else:
        for row in report.rows:
            start = f"{row['status']:<9}{row['check']:<10}"
            lines = textwrap.wrap(row["detail"], 80 - len(start), break_long_words=False, break_on_hyphens=False)
            write(start + ("\n" + " " * len(start)).join(lines))
        hint = "" if connect else " --connect also tries the real services."
        write(f"\nProblems: {report.problems}." if report.problems else f"\nNo problem was found.{hint}")
    return 2 if report.problems else 0


def _examine(agent: Agent[Any], report: _Report, connect: bool) -> None:
    seams: dict[str, Any] = {}
    with report.trying("prompt", "The instructions and tools can be collected."):
        described = agent.describe()
        seams = {seam["name"]: seam for seam in described["seams"]}
        for row in described["plugins"]:
            if row["status"] == "broken":
                report.add("plugin", "warning", f"{row['error']} This agent does not use it.")
        for part in described["instructions"]:
            if part.get("error"):  # it may only lack the deps of a real run
                report.add("prompt", "warning", f"The instructions of '{part['plugin']}' failed: {part['error']}")
        for part in described["prompt"]:
            if part["kind"] == "error":
                raise ConfigError(f"Plugin '{part['plugin']}' refuses the first request: {part['text']}")
    before = report.problems
    if agent.model:
        with report.trying("model", f"{agent.model} has the key and settings that it needs."):
            anyio.run(_check_model, agent)
    else:
        report.add("model", "problem", "The agent has no model. Set model in its file, or give -m PREFIX:NAME.")
    usable = report.problems == before
    for place, table in programs(agent):
        with report.trying("program", f"{place}: {table.command} is installed."):
            check_program(place, table, agent.folder)
    if (executor := seams.get("executor")) and executor["plugins"]:
        with report.trying("sandbox", f"'{executor['plugins'][0]}' can run the commands that the agent allows."):
            chosen = [agent.plugins[name] for name in dict.fromkeys([executor["declared_by"], *executor["plugins"]])]
            Agent(plugins=chosen, folder=agent.folder).describe(connect=True, unused=False)
    for path, is_file in stores(agent):
        with report.trying("store", f"{path} {'is usable' if path.exists() else 'can be made'}."):
            check_store(path, is_file)
    for name, plugin in agent.plugins.items():
        if isinstance(plugin, Diagnosable):
            with report.trying("plugin", f"'{name}' passes its own check."):
                anyio.run(_diagnose, plugin, agent)
    if connect:
        _connect(agent, report, usable)


async def _diagnose(plugin: Diagnosable, agent: Agent[Any]) -> None:
    outcome = plugin.diagnose(agent)
    if inspect.isawaitable(outcome):
        await outcome


async def _check_model(agent: Agent[Any]) -> None:
    prefix, _, name = (agent.model or "").partition(":")
    if prefix not in (providers := await agent.providers()):
        raise ConfigError(f"No plugin serves the prefix '{prefix}'. Write the model as PREFIX:NAME.")
    providers[prefix].check(name)


def _connect(agent: Agent[Any], report: _Report, with_model: bool) -> None:
    class Warnings(logging.Handler):  # a run goes on without an optional server, and only logs that
        def emit(self, record: logging.LogRecord) -> None:
            report.add("connect", "problem", record.getMessage())

    logger, before = logging.getLogger("seamline"), report.problems
    usual, logger.handlers = logger.handlers, [Warnings(logging.WARNING)]
    try:
        count = len(agent.describe(connect=True, unused=False)["tools"])
        if report.problems == before:
            report.add("connect", "ok", f"The plugins start. Tools: {count}.")
    except Exception as error:
        report.add("connect", "problem", reason(error))
        return
    finally:
        logger.handlers = usual
    with report.trying("connect", "The journal can be read."):
        anyio.run(_read_journal, agent)
    if with_model:
        try:
            report.add("connect", *anyio.run(_find_model, agent))
        except Exception as error:
            report.add("connect", "problem", f"Cannot list the models of {agent.model}: {reason(error)}")


async def _read_journal(agent: Agent[Any]) -> None:
    with anyio.fail_after(CONNECT_SECONDS):
        async with agent:
            await (await agent.journal()).sessions("", limit=1)


async def _find_model(agent: Agent[Any]) -> tuple[str, str]:
    prefix, _, name = (agent.model or "").partition(":")
    with anyio.fail_after(CONNECT_SECONDS):
        async with agent:
            names = await (await agent.providers())[prefix].list_models()
    if not names:
        return "warning", f"'{prefix}' lists no models, so only a run can show that it works."
    if name and name not in names:  # it may be an alias
        return "warning", f"'{prefix}' answers, but does not list '{name}'. See: kernel models {prefix}"
    return "ok", f"'{prefix}' answers, and lists the model."
