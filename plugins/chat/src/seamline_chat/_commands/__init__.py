"""The chat's own commands, and what a line does."""

from collections.abc import Callable
from typing import Any

from rich.console import ConsoleRenderable, Group, RenderableType

from seamline_chat._commands import agents, runs, sessions
from seamline_chat._state import ChatState
from seamline_chat._wording import table
from seamline_frontend import Move, blocks, is_command

_ALIASES = {"/quit": "/exit", "/?": "/help"}
_KEYS = [
    ("Enter", "Send. During a run, this steers it."),
    ("Alt-Enter", "A new line; so is \\ and Enter. A paste is never sent by itself."),
    ("Tab", "Complete a command, its argument or a path."),
    ("Up, Ctrl-R", "Earlier lines. One that starts with a space is not stored."),
    ("Ctrl-C", "Cancel the run, or clear the line."),
    ("Ctrl-D", "Leave. A question stays open, and a run can be resumed."),
    ("//", "Start a message with a slash."),
]


async def obey(state: ChatState, line: str) -> None:
    if not is_command(line):
        await state.submit(line[1:] if line.startswith("//") else line)
        return
    try:
        given = await state.view.extensions.run_command(state, _ALIASES.get(line, line))
    finally:
        state.refresh()
    if isinstance(given, ConsoleRenderable):
        state.view.screen.show(given)
    else:
        state.view.draw(blocks(given))


def _help(state: ChatState, text: str) -> RenderableType:
    """List the commands and keys."""
    return Group(table((f"/{command.usage}", command.help) for command in state.commands.values()), "", table(_KEYS))


async def _exit(state: ChatState, text: str) -> None:
    """Leave the chat."""
    await state.view.extensions.before_move(state, Move("exit", state.session_id))
    state.leaving = True


OWN: dict[str, Callable[..., Any]] = {
    "help": _help,
    **agents.COMMANDS,
    **sessions.COMMANDS,
    **runs.COMMANDS,
    "exit": _exit,
}
for _function, _choices in (agents.CHOICES | sessions.CHOICES | runs.CHOICES).items():
    _function.choices = _choices
