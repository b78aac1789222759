"""The table of commands, and what a line does."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rich.console import ConsoleRenderable, Group, RenderableType

from seamline import Agent, ConfigError, suggest
from seamline_chat._commands import agents, runs, sessions
from seamline_chat._plugin import Chat
from seamline_chat._state import ChatState
from seamline_chat._wording import plain, problem, table

_NAME = r"[\w?-]+"
_BETWEEN_RUNS = {"new", "resume", "fork", "rewind", "compact"}
_BETWEEN_RUNS_TO_CHANGE = {"model", "provider", "mode", "session"}
_OF_PLUGINS = {"compact": "compaction", "skills": "skills", "skill": "skills"}
_KEYS = [
    ("Enter", "Send. During a run, this steers it."),
    ("Alt-Enter", "A new line; so is \\ and Enter. A paste is never sent by itself."),
    ("Tab", "Complete a command, its argument or a path."),
    ("Up, Ctrl-R", "Earlier lines. One that starts with a space is not stored."),
    ("Ctrl-C", "Cancel the run, or clear the line."),
    ("Ctrl-D", "Leave. A question stays open, and a run can be resumed."),
    ("//", "Start a message with a slash."),
]


def is_command(line: str) -> bool:
    """A path, such as /etc/hosts, is not one."""
    return re.match(rf"/{_NAME}(\s|$)", line) is not None


@dataclass(frozen=True)
class Command:
    usage: str
    function: Callable[[ChatState, str], Any]

    @property
    def help(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    @property
    def choices(self) -> Callable[[ChatState], Awaitable[Iterable[str]]] | None:
        own = agents.CHOICES | sessions.CHOICES | runs.CHOICES
        return own.get(self.function) or getattr(self.function, "choices", None)


class Commands:
    def __init__(self, state: ChatState) -> None:
        self.state, self.known = state, dict[str, Command]()
        self._of: Agent[Any] | None = None

    async def collect(self) -> None:
        """The seam is called on a clone: enabling `chat` in the agent would change the policy that its runs record."""
        agent = self._of = self.state.agent
        own = {"help": self._help, **agents.COMMANDS, **sessions.COMMANDS, **runs.COMMANDS, "exit": _exit}
        offers: list[Mapping[str, Any]] = [own]
        try:
            host = agent if agent.wiring.with_role("chat") else agent.with_plugins(Chat())
            offers += [dict(offer) for offer in await host.seams.chat_commands()]
        except Exception as error:
            self.state.view.note(f"The plugins' commands are missing: {problem(error)}", "red")
        self.known = {}
        for usage, function in [item for offer in offers for item in offer.items()]:
            name = str(usage).partition(" ")[0]
            if name in self.known or not re.fullmatch(_NAME, name) or not callable(function):
                rule = "It needs a function, and a name of letters, digits and dashes that is not taken."
                self.state.view.note(f"A plugin's command /{name} is left out. {rule}", "yellow")
            else:
                self.known[name] = Command(usage, function)

    async def obey(self, line: str) -> None:
        state = self.state
        if not is_command(line):
            return await state.send(line[1:] if line.startswith("//") else line)
        name, *rest = line[1:].split(None, 1)
        name, text = {"quit": "exit", "?": "help"}.get(name, name), "".join(rest)
        if name not in self.known:
            raise ConfigError(self._missing(name))
        if text and " " not in self.known[name].usage:
            raise ConfigError(f"/{name} takes no argument.")
        if state.busy and (name in _BETWEEN_RUNS or (text and name in _BETWEEN_RUNS_TO_CHANGE)):
            raise ConfigError(f"/{name} cannot be used during a run. Wait for its end, or cancel it with Ctrl-C.")
        given = self.known[name].function(state, text)
        if inspect.isawaitable(given):
            given = await given
        if given:
            state.view.screen.show(given if isinstance(given, ConsoleRenderable) else plain(str(given)))
        if state.agent is not self._of:
            await self.collect()
        return None

    def _missing(self, name: str) -> str:
        if plugin := _OF_PLUGINS.get(name):
            return f"/{name} needs the {plugin} plugin. Start with -p {plugin}, or list it in the agent file."
        near = suggest(f"/{name}", [f"/{known}" for known in self.known])
        return f"There is no command /{name[:100]}. {near} To start a message with a slash, write //."

    def _help(self, state: ChatState, text: str) -> RenderableType:
        """List the commands and keys."""
        rows = [(f"/{command.usage}", command.help) for command in self.known.values()]
        rows += [
            (f"/{name}", f"Needs the {owner} plugin.") for name, owner in _OF_PLUGINS.items() if name not in self.known
        ]
        return Group(table(rows), "", table(_KEYS))


def _exit(state: ChatState, text: str) -> None:
    """Leave the chat."""
    state.leaving = True
