"""The chat's own commands, and what a line does."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import ConsoleRenderable, Group, RenderableType

from seamline import ConfigError, File, Image
from seamline.cli import attachment, attachment_bytes
from seamline_chat._commands import agents, runs, sessions
from seamline_chat._mentions import mentions
from seamline_chat._state import ChatState
from seamline_chat._wording import short, table
from seamline_frontend import Move, blocks, is_command

MAX_ATTACHMENTS = 20
_ALIASES = {"/quit": "/exit", "/?": "/help"}
_KEYS = [
    ("Enter", "Send. During a run, this steers it."),
    ("Alt-Enter", "A new line; so is \\ and Enter. A paste is never sent by itself."),
    ("Tab", "Complete a command, its argument or a path."),
    ("Up, Ctrl-R", "Earlier lines. One that starts with a space is not stored."),
    ("Ctrl-C", "Cancel the run, or clear the line."),
    ("Ctrl-D", "Leave. A question stays open, and a run can be resumed."),
    ("@PATH", 'Attach a file to the message. With spaces: @"my notes.md"'),
    ("!COMMAND", "Short for /shell COMMAND."),
    ("//, !!", "Start a message with / or !."),
]


async def obey(state: ChatState, line: str) -> None:
    if line.startswith("!") and not line.startswith("!!"):
        if "shell" not in state.commands:
            raise ConfigError("! needs a plugin with /shell, such as workspace. To start a message with !, write !!.")
        line = f"/shell {line[1:]}"
    if not is_command(line):
        text = line[1:] if line.startswith(("//", "!!")) else line
        await state.submit(text, await _attachments(state, text))
        return
    try:
        given = await state.view.extensions.run_command(state, _ALIASES.get(line, line))
    finally:
        state.refresh()
    if isinstance(given, ConsoleRenderable):
        state.view.screen.show(given)
    else:
        state.view.draw(blocks(given))


async def _attachments(state: ChatState, text: str) -> list[Image | File]:
    found = list(mentions(text, [Path.cwd(), state.agent.folder]))
    if sum(file is not None for _, file in found) > MAX_ATTACHMENTS:
        raise ConfigError(f"Not sent: a message takes {MAX_ATTACHMENTS} files.")
    attached, notes = [], []
    for name, file in found:
        if file is None:
            notes.append(f"  @{short(name)} is no file, so it is sent as text.")
        else:
            data = await state.view.extensions.transform_attachment(state, file, attachment_bytes(file))
            attached.append(attachment(data, name))
            notes.append(f"  Attached {short(name)} ({len(data):,} bytes).")
    for note in notes:
        state.view.note(note)
    return attached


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
