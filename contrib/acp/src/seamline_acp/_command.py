"""The command `kernel acp`."""

import os
import sys

import click

from seamline.cli import AgentOptions, agent_options, say


@click.command()
@agent_options
@click.option("--user", metavar="NAME", help="Use this user's sessions and memories.")
def acp(options: AgentOptions, user: str | None) -> int:
    """Serve an agent to an editor, over the Agent Client Protocol on standard input and output."""
    if sys.stdin.isatty():
        say("This command is for an editor to start, and now waits for its messages. To talk here: kernel chat")
    incoming, outgoing = _take_streams()  # first, since importing an agent's tools may print

    import anyio

    from seamline_acp._agents import Agents
    from seamline_acp._server import serve

    anyio.run(serve, Agents(options), user, incoming, outgoing)
    return 0


def _take_streams() -> tuple[int, int]:
    """Keep both for the protocol. Other code, and its subprocesses, read nothing and print to standard error."""
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return incoming, outgoing
