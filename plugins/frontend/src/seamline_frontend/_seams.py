"""The seams that every front end calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from seamline import Agent, Call, Deny, Plugin, ToolResult, events, hookspec
from seamline_frontend._content import Content
from seamline_frontend._handle import Handle
from seamline_frontend._holders import Holder
from seamline_frontend._panels import Panel


@dataclass(frozen=True)
class Status:
    """A few words for the status line or, with `title`, for the title of the window."""

    text: str
    title: bool = False


@dataclass(frozen=True)
class Modes:
    """A plugin's `option` that the user may switch: its `current` value, and each choice with what it means."""

    option: str
    current: str
    choices: Mapping[str, str]


@dataclass(frozen=True)
class Move:
    """The user goes from the session `source` to `target`.

    `source` is empty for "start". `target` is empty for "exit", and until a new session or a copy has been made.
    A rewind has the ids of the runs that the copy leaves out, oldest first.
    """

    kind: Literal["start", "new", "switch", "fork", "rewind", "exit"]
    source: str = ""
    target: str = ""
    dropped_runs: tuple[str, ...] = ()


class FrontendSeams(Protocol):
    """Mark each hook `optional`. They run outside any run, and the user is told of one that fails."""

    @hookspec("collect")
    def chat_commands(self, agent: Agent[Any]) -> Mapping[str, Callable[[Handle, str], Any]] | None:
        """Offer slash commands, keyed by their usage: "deploy TARGET" is typed as /deploy.

        Runs when a front end opens, and whenever its agent changes. If a name is already taken, the front end or the
        earlier plugin keeps it, and the user is told.

        A command is a function, sync or async, that takes the front end's `Handle` and the rest of the line. The first
        line of its docstring is its help. It may return content to show. If it raises, the error is shown and the
        conversation continues. It may be called during a run. For tab completion, give it an attribute `choices`: an
        async function that takes the handle and returns the words to offer.
        """

    @hookspec("collect")
    def chat_panels(self) -> Sequence[Panel] | None:
        """Offer panels for the front ends to show.

        Runs whenever `chat_commands` does. If a name is already taken, the earlier plugin keeps it.
        """

    @hookspec("collect")
    def chat_modes(self) -> Modes | None:
        """Offer one of this plugin's options in /mode and in an editor's menu.

        Runs whenever `chat_commands` does. Choosing a mode rebuilds the agent, as if `--set PLUGIN.OPTION=CHOICE` had
        been given.
        """

    @hookspec("collect")
    def chat_holder(self, chat: Handle) -> Holder | None:
        """Name the child that has been handed the conversation, or return None if there is none.

        Runs before commands, panels and status lines are used, and the first plugin that names one wins. The holder's
        plugins then offer theirs too, which work on its session and take the place of those with the same name.
        """

    @hookspec("pipeline")
    def transform_attachment(self, chat: Handle, path: Path, data: bytes) -> bytes | None:
        """Change a local file that the user attaches, as with @path: return the new content, or None to keep it.

        `path` is absolute, and its symbolic links are not resolved. The hook may ask the user. If it raises, nothing is
        sent.
        """

    @hookspec("collect")
    def chat_status(self, chat: Handle) -> str | Status | None:
        """Return a few words for the status line, or for the window's title.

        Runs after each command, during and after a run, and after `chat.refresh()`. It must return within two seconds.
        """

    @hookspec("collect")
    def render_call(self, call: Call) -> Content | None:
        """Return what to show for a call that has passed the gates, "" to show nothing, or None to pass.

        Like every renderer, it must not be async, and the first plugin that returns something wins. Renderers are not
        used for questions, so an approval always shows the whole call.
        """

    @hookspec("collect")
    def render_result(self, call: Call, result: ToolResult) -> Content | None:
        """Return what to show for a call's result, "" to show nothing, or None to pass.

        An error is never hidden.
        """

    @hookspec("collect")
    def render_notice(self, notice: events.Notice) -> Content | None:
        """Return what to show for a notice that this plugin emitted, "" to show nothing, or None to pass.

        If no plugin renders a notice, the `diff` in its data is shown as a unified diff, or else its `text`.
        """

    @hookspec("pipeline")
    def render_reply(self, text: str) -> str | None:
        """Return different Markdown to show for a reply's text, or None to keep it.

        This does not change what is stored or sent to the model. The hook must not be async. `text` is a whole reply
        or, while one is streaming, some complete Markdown blocks of it.
        """

    @hookspec("gate")
    def before_move(self, chat: Handle, move: Move) -> Deny | None:
        """Decide whether the user may leave, fork or rewind a session.

        The hook may ask the user. `Deny` keeps them in the session. So does an exception, unless the move is "exit".
        The hook is not called when the user cannot be stopped, as when a window closes.
        """

    @hookspec("notify")
    def chat_left(self, chat: Handle, move: Move) -> None:
        """React when the user leaves a session, or exits.

        `chat` still refers to that session. The hook must return within a minute.
        """

    @hookspec("notify")
    def chat_entered(self, chat: Handle, move: Move) -> None:
        """React when the user has entered a session.

        The hook may ask the user, for example whether to undo the edits that a rewind left behind.
        """

    @hookspec("notify")
    def chat_background(self, chat: Handle) -> None:
        """Work in the background while the user is in a session.

        For example, wait for a file to change and then call `chat.send`. The hook is async and has its own task, which
        is cancelled when the user leaves or the agent changes.
        """


class Frontend(Plugin):
    """Declare the seams of the front ends, which call them without this being enabled."""

    seams: ClassVar[type | None] = FrontendSeams
