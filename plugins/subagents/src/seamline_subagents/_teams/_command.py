"""`kernel suggest`."""

from __future__ import annotations

import click

from seamline.cli import AgentOptions, agent_options, print_json, say, write


@click.command("suggest")
@click.argument("task")
@click.option("--words", is_flag=True, help="Choose by matching words, without calling a model.")
@agent_options
def suggest(options: AgentOptions, task: str, words: bool) -> int:
    """Name the team, workflow or sub-agent that suits a task."""
    from functools import partial

    import anyio

    from seamline_subagents._teams._suggest import suggest

    agent = options.agent()
    found = anyio.run(partial(suggest, task, agent, model=None if words or not agent.model else agent))
    if options.as_json:
        print_json(found.model_dump() if found else dict.fromkeys(("name", "reason", "by")))
    elif found:
        write(found.name)
        say(found.reason)
    else:
        say("None of the agent's sub-agents suits this task. Reword it, or give them fuller descriptions.")
    return 0 if found else 1
