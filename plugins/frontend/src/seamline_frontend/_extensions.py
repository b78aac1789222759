"""`Extensions`: all that an agent's plugins add to a front end."""

from __future__ import annotations

import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import anyio

from seamline import Agent, Call, ConfigError, Deny, Plugin, PluginError, ToolResult, events, suggest
from seamline_frontend._content import Block, Diff, blocks
from seamline_frontend._formats import as_markdown, problem
from seamline_frontend._handle import Handle, called
from seamline_frontend._holders import HeldPanel, Holder, HolderHandle, held_command
from seamline_frontend._panels import Panel, find_action, rows_of
from seamline_frontend._prompts import Prompts
from seamline_frontend._seams import Frontend, Modes, Move, Status

READING_SECONDS = 2
LEAVING_SECONDS = 60
_NAME = r"[\w?-]+"


def is_command(line: str) -> bool:
    """Whether a line starts with /NAME. A path, such as /etc/hosts, does not."""
    return re.match(rf"/{_NAME}(\s|$)", line) is not None


@dataclass(frozen=True)
class Command:
    """A command that was collected. `panel` is the one that it shows, if that is all it does."""

    usage: str
    help: str
    function: Callable[[Any, str], Any]
    panel: Panel | None = None

    async def choices(self, chat: Handle) -> list[str] | None:
        """The words that complete its argument, if it knows any."""
        offer = getattr(self.function, "choices", None)
        return [str(word) for word in await called(offer, chat)] if offer else None


class Extensions:
    """For a front end: calls the seams, settles clashes of names, and keeps a plugin's failure from spreading.

    Make it with `collect`, inside `async with agent`, and again whenever the agent changes. It remembers who holds
    the conversation and which panel was shown last, so except for rendering, each conversation needs its own.
    """

    def __init__(self, agent: Agent[Any], warn: Callable[[str], object], *, is_holder: bool = False) -> None:
        self.agent = agent
        self.commands: dict[str, Command] = {}
        self.panels: dict[str, Panel] = {}
        self.modes: dict[str, Modes] = {}
        """By the name of the plugin that offers them."""
        # The seams are declared on a clone: another plugin in the agent would change the policy that its runs record.
        missing: list[Plugin] = []
        if "chat_commands" not in agent.wiring.seams:
            missing.append(Frontend())
        if not (is_holder or agent.wiring.with_role("prompts")):
            missing.append(Prompts())
        host = agent.with_plugins(*missing)
        self._hooks = host.wiring.hooks
        self._prompt_plugins = host.wiring.with_role("prompts")
        self._warn = warn
        self._warned: set[tuple[str, str]] = set()
        self._shown: tuple[Panel, str, list[Block]] | None = None
        self._offers_do = False
        self._front_ends_commands: set[str] = set()
        self._prompt_commands: set[str] = set()
        self._without_holder: tuple[dict[str, Command], dict[str, Panel]] = {}, {}
        self._holders: dict[tuple[str, str], tuple[HolderHandle, Extensions]] = {}  # by plugin and session name

    @classmethod
    async def collect(
        cls,
        agent: Agent[Any],
        warn: Callable[[str], object],
        own: Mapping[str, Callable[..., Any]] | None = None,
        *,
        has_buttons: bool = False,
    ) -> Self:
        """`warn` hears of clashes, and of each hook's first failure. `own` are the front end's commands, by usage.

        A front end that `has_buttons` for the panels' actions gets no /do.
        """
        self = cls(agent, warn)
        self._offers_do = not has_buttons
        for usage, function in (own or {}).items():
            self._add_command("the front end", usage, function)
        self._front_ends_commands = set(self.commands)
        await self._add_plugins()
        return self

    async def _add_plugins(self) -> None:
        # Files of prompts come last, so that one in a cloned repository takes the place of no command or panel.
        hooks = self._hooks("chat_commands")
        last = [hook for hook in hooks if hook.plugin in self._prompt_plugins]
        await self._add_commands([hook for hook in hooks if hook not in last])
        for hook in self._hooks("chat_panels"):
            with self._reporting(hook.plugin, "chat_panels"):
                for panel in await hook.call({}, Sequence) or ():
                    self._add_panel(hook.plugin, panel)
        for hook in self._hooks("chat_modes"):
            with self._reporting(hook.plugin, "chat_modes"):
                modes = await hook.call({}, Modes)
                if modes:
                    self.modes[hook.plugin] = modes
        self._add_do()
        others = set(self.commands)
        await self._add_commands(last)
        self._prompt_commands = self.commands.keys() - others
        self._without_holder = dict(self.commands), dict(self.panels)

    def _add_do(self) -> None:
        if self.panels and self._offers_do:
            self.commands.setdefault("do", Command("do ACTION [N]", _help(self._do), self._do))

    async def _add_commands(self, hooks: Sequence[Any]) -> None:
        for hook in hooks:
            with self._reporting(hook.plugin, "chat_commands"):
                for usage, function in (await hook.call({"agent": self.agent}, Mapping) or {}).items():
                    self._add_command(hook.plugin, str(usage), function)

    def _add_command(self, plugin: str, usage: str, function: Any) -> None:
        name = usage.partition(" ")[0]
        if name in self.commands or not re.fullmatch(_NAME, name) or not callable(function):
            rule = "It needs a function, and a name of letters, digits and dashes that is not taken."
            self._warn(f"The command /{name} of '{plugin}' is left out. {rule}")
        else:
            self.commands[name] = Command(usage, _help(function), function)

    def _add_panel(self, plugin: str, panel: Panel) -> None:
        if panel.name in self.panels or not re.fullmatch(_NAME, panel.name):
            rule = "It needs a name of letters, digits and dashes that is not taken."
            self._warn(f"The panel '{panel.name}' of '{plugin}' is left out. {rule}")
            return
        self.panels[panel.name] = panel
        usage = f"{panel.name} [PHRASE]" if panel.searchable else panel.name
        help = _help(panel.read) or f"Show the panel {panel.title}."
        self.commands.setdefault(panel.name, Command(usage, help, partial(self._show_panel, panel), panel))

    # After a handoff

    async def follow(self, chat: Handle) -> None:
        """Bring `commands` and `panels` up to date with who holds the conversation.

        `run_command`, `status` and `pinned` do this themselves.
        """
        await self._follow(chat)

    async def holders(self, chat: Handle) -> list[tuple[Agent[Any], str]]:
        """Each agent that the conversation has been handed down to, with its session's id. The last one answers."""
        found = []
        holder = await self._follow(chat)
        while holder:
            held, theirs = holder
            found.append((held.agent, held._speakers_session_id))
            holder = await theirs._find_holder(held)
        return found

    async def _follow(self, chat: Handle) -> tuple[HolderHandle, Extensions] | None:
        if not self._hooks("chat_holder"):
            return None
        holder = await self._find_holder(chat)
        commands, panels = self._without_holder
        self.commands, self.panels = dict(commands), dict(panels)
        if holder:
            self._add_holders(*holder)
        return holder

    async def _find_holder(self, chat: Handle) -> tuple[HolderHandle, Extensions] | None:
        for hook in self._hooks("chat_holder"):
            with self._reporting(hook.plugin, "chat_holder"):
                holder = await hook.call({"chat": chat}, Holder)
                if holder is None:
                    continue
                key = hook.plugin, holder.session
                if key not in self._holders:
                    held = await HolderHandle.of(chat, hook.plugin, holder)
                    theirs = Extensions(held.agent, self._warn, is_holder=True)
                    await theirs._add_plugins()
                    self._holders[key] = held, theirs
                held, theirs = self._holders[key]
                await theirs.follow(held)  # it may have handed the conversation on
                return held, theirs
        return None

    def _add_holders(self, held: HolderHandle, theirs: Extensions) -> None:
        for name, panel in theirs.panels.items():
            ours = self.panels.get(name)
            self.panels[name] = HeldPanel.of(panel, held)
            if ours and not ours.pinned:  # what it lists, such as grants, may still be in force
                suffix = re.sub(r"\W+", "-", self.agent.name)
                renamed = replace(ours, name=f"{name}-{suffix}", title=f"{ours.title} ({self.agent.name})")
                self._add_panel(self.agent.name, renamed)
        for name, command in theirs.commands.items():
            if name in self._front_ends_commands or (name in theirs._prompt_commands and name in self.commands):
                continue
            if command.panel:
                panel = self.panels[command.panel.name]
                self.commands[name] = replace(command, function=partial(self._show_panel, panel), panel=panel)
            else:
                self.commands[name] = replace(command, function=held_command(command.function, held))
        self._add_do()

    # Commands

    async def run_command(self, chat: Handle, line: str) -> Any:
        """Carry out a line for which `is_command` holds. Pass what it gives to `blocks`, and an error to `problem`."""
        await self.follow(chat)
        name, *rest = line[1:].split(None, 1)
        text = "".join(rest).strip()
        if name not in self.commands:
            near = suggest(f"/{name}", [f"/{known}" for known in self.commands])
            hint = "A plugin's command needs that plugin in the agent. To start a message with a slash, write //."
            raise ConfigError(f"There is no command /{name[:100]}. {near} {hint}")
        if text and " " not in self.commands[name].usage:
            raise ConfigError(f"/{name} takes no argument.")
        return await called(self.commands[name].function, chat, text)

    async def _show_panel(self, panel: Panel, chat: Handle, phrase: str) -> list[Block]:
        content = await panel.content(chat, phrase)
        self._shown = panel, phrase, content
        return content or [f"{panel.title}: there is nothing to show."]

    async def _do(self, chat: Handle, text: str) -> list[Block]:
        """Carry out an action of the panel that was shown last."""
        if self._shown is None:
            raise ConfigError(f"Show a panel first: {', '.join(f'/{name}' for name in self.panels)}.")
        panel, phrase, content = self._shown
        name, _, number = text.partition(" ")
        # A number means the row that the user saw, whatever has been added since.
        numbered = {str(place): row for place, row in enumerate(rows_of(content), 1)}
        row = numbered.get(number.strip())
        if number and row is None:
            raise ConfigError(f"{panel.title} showed no row {number!r:.80}. Give the number in front of one.")
        return await panel.perform_asking(chat, find_action(content, row, name), row, phrase)

    async def transform_attachment(self, chat: Handle, path: Path, data: bytes) -> bytes:
        """What may be sent of a file that the user attaches. It raises if a plugin refuses the file."""
        for hook in self._hooks("transform_attachment"):
            try:
                changed = await hook.call({"chat": chat, "path": path, "data": data}, bytes)
            except ConfigError as refusal:
                vars(refusal).pop("__notes__", None)  # they would name the seam, as if the plugin had failed
                raise
            if changed is not None:
                data = changed
        return data

    # What stays in view

    async def status(self, chat: Handle) -> list[Status]:
        """The plugins' parts of the status line and of the window's title, each on one line."""
        found = []
        for hook in self._hooks("chat_status"):
            async with self._limited(hook.plugin, "chat_status", READING_SECONDS):
                given = await hook.call({"chat": chat}, (str, Status)) or ""
                status = Status(given) if isinstance(given, str) else given
                if status.text:
                    found.append(Status(" ".join(status.text.split()), status.title))
        holder = await self._follow(chat)
        if holder:
            held, theirs = holder
            found += [status for status in await theirs.status(held) if status not in found]
        return found

    async def pinned(self, chat: Handle) -> list[tuple[Panel, list[Block]]]:
        """The pinned panels that have something to show."""
        await self.follow(chat)
        found = []
        for panel in self.panels.values():
            if panel.pinned:
                async with self._limited(panel.name, "its panel", READING_SECONDS):
                    content = _drawable(await panel.content(chat))
                    if content:
                        found.append((panel, content))
        return found

    # Renderers. None means that the front end draws it as usual, and an empty list that nothing is drawn.

    def render_call(self, call: Call) -> list[Block] | None:
        """Never use it for a question's call."""
        return self._render("render_call", call=call)

    def render_result(self, call: Call, result: ToolResult) -> list[Block] | None:
        content = self._render("render_result", call=call, result=result)
        return None if result.is_error and not content else content

    def render_notice(self, notice: events.Notice) -> list[Block] | None:
        content = self._render("render_notice", notice.plugin, notice=notice)
        if content is None and isinstance(notice.data, Mapping) and isinstance(notice.data.get("diff"), str):
            return [Diff(notice.data["diff"])]
        return content

    def render_reply(self, text: str) -> str:
        for hook in self._hooks("render_reply"):
            with self._reporting(hook.plugin, "render_reply"):
                changed = _call_now(hook, {"text": text})
                text = text if changed is None else str(changed)
        return text

    @property
    def changes_replies(self) -> bool:
        """Whether any plugin renders replies, so that a front end which cannot redraw must hold text back."""
        return bool(self._hooks("render_reply"))

    def _render(self, seam: str, only: str | None = None, **values: Any) -> list[Block] | None:
        for hook in self._hooks(seam):
            if only in (None, hook.plugin):
                with self._reporting(hook.plugin, seam):
                    content = _call_now(hook, values)
                    if content is not None:
                        return _drawable(content)
        return None

    # Moving between sessions

    async def before_move(self, chat: Handle, move: Move) -> None:
        """Raises ConfigError if a plugin keeps the user in the session."""
        for hook in self._hooks("before_move"):
            try:
                verdict = await hook.call({"chat": chat, "move": move}, Deny)
            except Exception as error:
                if move.kind == "exit":
                    self._warn(problem(error))
                    continue
                verdict = Deny(f"its check failed: {problem(error)}")
            if verdict is not None:
                raise ConfigError(f"'{hook.plugin}' keeps you in this session: {verdict.reason}")

    async def left(self, chat: Handle, move: Move) -> None:
        """Call it before the handle changes, and once `background` is cancelled."""
        for hook in self._hooks("chat_left"):
            async with self._limited(hook.plugin, "chat_left", LEAVING_SECONDS):
                await hook.call({"chat": chat, "move": move})

    async def entered(self, chat: Handle, move: Move) -> None:
        """Call it once the handle stands for the new session, and the user can be asked."""
        for hook in self._hooks("chat_entered"):
            with self._reporting(hook.plugin, "chat_entered"):
                await hook.call({"chat": chat, "move": move})

    async def background(self, chat: Handle) -> None:
        """Run it in a task after `entered`, and cancel that when the user leaves or the agent changes."""

        async def work(hook: Any) -> None:
            with self._reporting(hook.plugin, "chat_background"):
                await hook.call({"chat": chat})

        async with anyio.create_task_group() as tasks:
            for hook in self._hooks("chat_background"):
                tasks.start_soon(work, hook)

    # Failures

    @contextmanager
    def _reporting(self, plugin: str, place: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            vars(error).pop("__notes__", None)  # they would name the plugin and the seam again
            if (plugin, place) not in self._warned:
                self._warned.add((plugin, place))
                self._warn(f"'{plugin}' failed in {place}: {problem(error)}")

    @asynccontextmanager
    async def _limited(self, plugin: str, place: str, seconds: float) -> AsyncIterator[None]:
        with self._reporting(plugin, place):
            with anyio.move_on_after(seconds) as limit:
                yield
            if limit.cancelled_caught:
                raise PluginError(f"It took over {seconds} s.")


def _help(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return (inspect.getdoc(function) or "").partition("\n")[0]


def _call_now(hook: Any, values: Mapping[str, Any]) -> Any:
    if inspect.iscoroutinefunction(hook.function):
        raise PluginError("A renderer cannot be async. Make it a plain function.")
    return hook.function(**{name: values[name] for name in hook.info.parameters})


def _drawable(content: object) -> list[Block]:
    """Malformed content fails here, where its plugin can be named, and not in the front end's drawing."""
    as_markdown(content)
    return blocks(content)
