"""`kernel graph` and its commands."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import click

from seamline import ConfigError, File, decode_text
from seamline.cli import AgentOptions, agent_options, print_json, say, user_name, write
from seamline_graph import _fork, _history
from seamline_graph._cache import Cache
from seamline_graph._plugin import Workflow, workflow_of

if TYPE_CHECKING:
    from seamline import Agent
    from seamline_graph._plan import Plan
    from seamline_sessions import StoredRun

MAX_INPUT_BYTES = 20_000_000
MAX_LINE = 200
LAST_SHOWN_TIME = 32_503_680_000  # the year 3000, since a result may be cached for longer than dates go
_tenant = click.option("--tenant", metavar="NAME", default="", help="The tenant (organisation) to work in.")


@click.group()
def graph() -> None:
    """Run, check, draw and fork workflows. FLOW is a YAML file, or a Graph as module:name."""


def _agent(options: AgentOptions, flow: str | None) -> tuple[Agent[Any], Plan]:
    """Through the flags, so that a run's origin rebuilds the workflow in any process."""
    if flow is not None:
        imported = ":" in Path(flow).name and not Path(flow).exists()
        key, value = ("graph", flow) if imported else ("file", str(Path(flow).expanduser().resolve()))
        options.plugins = [*options.plugins, "graph"]
        options.sets = [*options.sets, f"graph.{key}={json.dumps(value, ensure_ascii=False)}"]
    agent = options.agent()
    for plugin in agent.wiring.enabled.values():
        if isinstance(plugin, Workflow) and plugin.graph is not None:
            return agent, plugin.graph
    raise ConfigError("Name a workflow: a YAML file, module:name, or with -f an agent that has [plugins.graph].")


@graph.command()
@click.argument("flow")
@click.argument("text", metavar="[INPUT]", required=False)
@agent_options
@click.option("--session", "session_id", metavar="ID", help="Start this session, or continue it.")
@click.option("--run-id", metavar="ID", help="The run's id. If that run has finished, print its result.")
@click.option("--tenant", metavar="NAME", help="The tenant (organisation) to work in.")
@click.option("--user", metavar="NAME", help="The user who owns the session.")
@click.option("--state", metavar="JSON", help="The state's fields as a JSON object, in place of INPUT.")
@click.option("--attachment", "attachments", metavar="PATH", multiple=True, help="A file or image for agent nodes.")
def run(
    options: AgentOptions, flow: str, text: str | None, state: str | None, attachments: tuple[str, ...], **given: Any
) -> int:
    """Run FLOW on INPUT: text for its input field, or else a JSON object of fields. - reads standard input.

    Exit status: 0 completed, 1 failed, 2 wrong usage or configuration, 3 paused, 4 stopped, 130 cancelled.
    """
    agent, plan = _agent(options, flow)
    if text == "-":
        if len(data := sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)) > MAX_INPUT_BYTES:
            raise ConfigError(f"The input is larger than {MAX_INPUT_BYTES:,} bytes. Have a node read it from a file.")
        text = decode_text(data, "The input")
    if text is not None and state is not None:
        raise ConfigError("Give INPUT or --state, not both.")
    if text is None and state is None and plan.input:
        raise ConfigError(f"The workflow needs text for '{plan.input}'. Give it after the workflow's name.")
    prompt = [_object(state) if text is None else text, *map(File.from_path, attachments)]
    return options.follow(
        agent, lambda approver: agent.stream(prompt, approver=approver, by=user_name(), **given), tenant=given["tenant"]
    )


@graph.command()
@click.argument("flow", required=False)
@agent_options
def check(options: AgentOptions, flow: str | None) -> None:
    """Check FLOW, or the agent's workflow. It imports what the file names, and runs no node."""
    _, plan = _agent(options, flow)
    if options.as_json:
        nodes = [{"name": node.name, "kind": node.kind} for node in plan.nodes.values()]
        print_json({"name": plan.name, "nodes": nodes, "error": None})
    else:
        write(f"{plan.name}: no problems found in {len(plan.nodes)} node{'s' * (len(plan.nodes) != 1)}.")


@graph.command()
@click.argument("flow", required=False)
@agent_options
def draw(options: AgentOptions, flow: str | None) -> None:
    """Print FLOW, or the agent's workflow, as a Mermaid flowchart."""
    from seamline_graph import _mermaid

    drawing = _mermaid.draw(_agent(options, flow)[1])
    if options.as_json:
        print_json({"mermaid": drawing, "error": None})
    else:
        write(drawing)


def _object(text: str | None) -> dict[str, Any]:
    try:
        fields = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"--state is not JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise ConfigError("""--state takes an object of fields, such as '{"cents": 500}'.""")
    return fields


def _stored(options: AgentOptions, typed: str, tenant: str) -> tuple[Agent[Any], StoredRun]:
    """A run, with the agent that it recorded or that the flags name."""
    from seamline_sessions import Sessions

    async def read() -> StoredRun:
        async with Sessions.of(store, tenant) as sessions:
            return await sessions.read(await sessions.expand_run(typed))

    store = options.journal_agent(missing_ok=True)
    stored = anyio.run(read)
    agent = options.rebuild(stored.state.run.origin)
    if agent is None:
        raise ConfigError(f"No trusted file gives the agent of run {stored.run_id}. Name one with -f, or use Python.")
    return agent, stored


def _line(value: Any, full: bool = False) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if full or len(text) <= MAX_LINE else f"{text[:MAX_LINE]}..."


@graph.command()
@click.argument("run_id", metavar="RUN")
@click.option("--full", is_flag=True, help="Do not shorten any text.")
@_tenant
@agent_options
def history(options: AgentOptions, run_id: str, full: bool, tenant: str) -> None:
    """Show the state of RUN after each visit to a node."""
    agent, stored = _stored(options, run_id, tenant)
    snapshots = _history.snapshots(workflow_of(agent).graph, stored)
    if options.as_json:
        print_json({"run_id": stored.run_id, "history": [asdict(each) for each in snapshots], "error": None})
        return
    for snapshot in snapshots:
        write(f"{snapshot.key}  {_line(snapshot.state, full)}")


@graph.command()
@click.argument("run_id", metavar="RUN")
@click.option("--before", metavar="NODE", help="Run this node's last visit again, or the visit with this key.")
@click.option("--after", metavar="NODE", help="Keep this node's result, and continue after it.")
@click.option("--state", metavar="JSON", help="State fields to replace in the fork, as a JSON object.")
@click.option("--session", "session_id", metavar="ID", help="Name the fork's session.")
@click.option("--dry-run", is_flag=True, help="Only list the effects that have happened already.")
@_tenant
@agent_options
def fork(options: AgentOptions, run_id: str, state: str | None, dry_run: bool, tenant: str, **place: Any) -> int:
    """Fork RUN at a node, list the effects that it has had, and run the fork. The exit status is that of `run`."""
    agent, stored = _stored(options, run_id, tenant)
    if dry_run:
        workflow = workflow_of(agent)
        plugin = agent.wiring.name_of(workflow)
        _, effects = _fork.plan_fork(workflow.graph, plugin, stored, place["before"], place["after"], _object(state))
        if options.as_json:
            print_json({"effects": [asdict(effect) for effect in effects], "error": None})
        else:
            write("\n".join(map(str, effects)) or "The run has had no effects.")
        return 0
    if stored.started.needs:
        raise ConfigError(f"Run {stored.run_id} needs {' and '.join(stored.started.needs)}. Fork it from Python.")
    made = anyio.run(partial(_fork.fork, agent, stored.run_id, state=_object(state), tenant=tenant, **place))
    for effect in made.effects:
        say(f"Already happened, in {effect}")
    return options.follow(agent, lambda approver: made.stream(approver=approver, by=user_name()), tenant=tenant)


@graph.group()
def cache() -> None:
    """List and clear the results that nodes have cached."""


def _choosing(command: Callable[..., Any]) -> Callable[..., Any]:
    for name in ("user", "graph", "node"):
        command = click.option(f"--{name}", metavar="NAME", help=f"Only results of this {name}.")(command)
    return _tenant(agent_options(command))


def _cache(options: AgentOptions) -> Cache:
    agent = options.agent()
    workflows = [plugin for plugin in agent.wiring.enabled.values() if isinstance(plugin, Workflow)]
    return (workflows[0] if workflows else Workflow()).cache(agent)


@cache.command("list")
@_choosing
def list_results(options: AgentOptions, **chosen: Any) -> None:
    """List the results that have not expired, the newest first."""
    results = _cache(options).results(**chosen)
    if options.as_json:
        print_json({"results": [asdict(result) for result in results], "error": None})
        return
    for result in results:
        owner = f" for {result.user}" if result.user else ""
        until = datetime.fromtimestamp(min(result.expires, LAST_SHOWN_TIME)).strftime("%Y-%m-%d %H:%M:%S")
        write(f"{result.graph or '?'} {result.node or '?'}{owner}, until {until}: {_line(result.value)}")
    if not results:
        write("The cache holds no such result.")


@cache.command()
@_choosing
def clear(options: AgentOptions, **chosen: Any) -> None:
    """Delete the tenant's cached results, or only those that the options select."""
    count = _cache(options).clear(**chosen)
    if options.as_json:
        print_json({"cleared": count, "error": None})
    else:
        write(f"Cleared {count:,} result{'' if count == 1 else 's'}.")
