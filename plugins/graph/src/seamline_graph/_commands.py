"""`kernel graph run`, `check` and `draw`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seamline import ConfigError, decode_text
from seamline.cli import AgentOptions, agent_options, print_json, user_name, write
from seamline_graph._plugin import Workflow

if TYPE_CHECKING:
    from seamline import Agent
    from seamline_graph._plan import Plan

MAX_INPUT_BYTES = 20_000_000


@click.group()
def graph() -> None:
    """Run, check and draw workflows. FLOW is a YAML file, or a Graph as module:name."""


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
@click.option("--session", "session_id", metavar="ID", help="Start this session, or go on with it.")
@click.option("--run-id", metavar="ID", help="Name the run. Repeating a finished one prints its result.")
@click.option("--tenant", metavar="NAME", help="The tenant whose sessions these are.")
def run(options: AgentOptions, flow: str, text: str | None, **given: Any) -> int:
    """Run FLOW on INPUT: text for its input field, or else a JSON object of fields. - reads standard input.

    Exit status: 0 completed, 1 failed, 2 wrong usage or configuration, 3 paused, 4 stopped, 130 cancelled.
    """
    agent, plan = _agent(options, flow)
    if text == "-":
        if len(data := sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)) > MAX_INPUT_BYTES:
            raise ConfigError(f"The input is larger than {MAX_INPUT_BYTES:,} bytes. Have a node read it from a file.")
        text = decode_text(data, "The input")
    if text is None and plan.input:
        raise ConfigError(f"The workflow needs text for '{plan.input}'. Give it after the workflow's name.")
    prompt = "{}" if text is None else text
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
