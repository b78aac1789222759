"""An agent as a tool, and the limits on children."""

from collections.abc import Iterator
from typing import Any, cast

from seamline import Agent, Message, Run, Tool, ToolError, ToolResult
from seamline_subagents._attachments import with_attachments
from seamline_subagents._options import Options, Subagent, named, options_of
from seamline_subagents._reports import as_result


def agent_of(declared: Subagent, name: str, run: Run) -> Agent[Any]:
    return named(run.agent, name) if declared.agent == "self" else cast("Agent[Any]", declared.agent)


async def prompt_of(declared: Subagent, task: str, run: Run) -> Message | str:
    return with_attachments(task, await run.accept_input()) if declared.attachments else task


def _limiters(run: Run) -> Iterator[tuple[int, Run, Options]]:
    """This run and each ancestor that has the plugin, with how far below it a new child would be."""
    member: Run | None = run
    depth = 1
    while member:
        options = options_of(member.agent)
        if options:
            yield depth, member, options
        member, depth = member.parent, depth + 1


def admit(run: Run, name: str, task: str) -> None:
    """Count this call's child against every limit above it, once, or refuse."""
    if not task.strip():
        raise ToolError(f"The task is empty. Say what {name} is to do, with all that it needs to know.")
    if (counted := f"counted {run.call_id}") in run.state:
        return
    limiters = list(_limiters(run))
    for depth, member, plugin in limiters:
        if depth > plugin.max_depth:
            chain, above = [name], cast("Run | None", run)
            while above:
                chain, above = [above.agent.name, *chain], above.parent
            limit = f"subagents.max_depth ({plugin.max_depth})"
            raise ToolError(f"Not started: {' > '.join(chain)} is deeper than {limit}. Do the work yourself.")
        if member.state.get("children", 0) >= plugin.max_children:
            limit = f"subagents.max_children ({plugin.max_children})"
            raise ToolError(f"Not started: this run has reached {limit}. Do the work yourself.")
    run.state[counted] = True
    for _, member, _ in limiters:
        member.state["children"] = member.state.get("children", 0) + 1


def delegation_tool(name: str, declared: Subagent) -> Tool[..., Any]:
    async def delegate(run: Run, task: str) -> ToolResult:
        """
        Args:
            task: What to do, with all that is needed for it. The agent cannot see this conversation.
        """
        admit(run, name, task)
        child = await run.spawn(name, agent_of(declared, name, run), await prompt_of(declared, task, run))
        return as_result(name, await child.wait())

    return Tool(
        delegate,
        name=name,
        description=declared.description or f"Give a task to the agent '{name}', and get its answer.",
        needs_approval=declared.needs_approval,
        effects=(),  # the child's own calls meet the gates
        replay="idempotent",
        pure=True,
    )
