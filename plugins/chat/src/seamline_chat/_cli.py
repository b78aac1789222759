"""`kernel chat`."""

import os
import sys

import click

from seamline.cli import AgentOptions, agent_options, installed


@click.command()
@agent_options
@click.option("--session", "session_id", metavar="ID", help="Start this session, or continue it.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Continue this folder's last session.")
@click.option("--tenant", metavar="NAME", default="", help="The tenant (organisation) to work in.")
@click.option("--user", metavar="NAME", help="Use this user's sessions and memories.")
@click.option("--reasoning", is_flag=True, help="Show the model's reasoning.")
def chat(
    options: AgentOptions, session_id: str | None, latest: bool, tenant: str, user: str | None, reasoning: bool
) -> int:
    """Talk to an agent. /help lists the commands and keys.

    Without a terminal, or with --json, each line of standard input is a message or a command, and a question pauses
    the run.
    """
    import anyio

    from seamline import ConfigError
    from seamline_chat._state import ChatState

    if session_id is not None and latest:
        raise click.UsageError("Give --session or --continue, not both.")
    if session_id is not None and not (0 < len(session_id) <= 200 and session_id.isprintable()):
        raise ConfigError(f"--session takes 1 to 200 printable characters, not {session_id!r:.80}.")
    is_attended = sys.stdin.isatty() and sys.stdout.isatty() and not options.as_json
    if is_attended and installed("models") and not options.has_model() and not options.agent().wiring.with_role("loop"):
        from seamline_chat._first_start import choose_model

        options = choose_model(options)
    state = ChatState(options, tenant, user, reasoning)
    if is_attended and os.environ.get("TERM") != "dumb":
        from seamline_chat._terminal import converse
    else:
        from seamline_chat._lines import converse
    return anyio.run(converse, state, session_id, latest)
