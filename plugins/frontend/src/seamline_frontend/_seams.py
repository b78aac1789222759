"""The seams that every front end calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from seamline import Agent, Call, Deny, Plugin, ToolResult, events, hookspec
from seamline_frontend._content import Content
from seamline_frontend._handle import Handle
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
        """Offer commands to the front ends, by usage: "deploy TARGET" is typed as /deploy.

        Runs when a front end opens and whenever its agent changes. A command is a function, sync or async, of the
        `Handle` and the rest of the line, and its docstring's first line is its help. It may return content to show.
        An exception is shown too, and the conversation goes on. It may be called during a run.
        If it has an attribute `choices`, an async function of the handle, that gives the words to complete.
        A name that is taken stays with the front end, or with the earlier plugin, and the user is told.
        """

    @hookspec("collect")
    def chat_panels(self) -> Sequence[Panel] | None:
        """Offer panels. Runs when `chat_commands` does, and a name that is taken stays with the earlier plugin."""

    @hookspec("collect")
    def chat_modes(self) -> Modes | None:
        """Offer one of this plugin's options to /mode and to an editor's menu. Runs when `chat_commands` does.

        Choosing a mode builds the agent again, as if `--set PLUGIN.OPTION=CHOICE` had been given.
        """

    @hookspec("pipeline")
    def transform_attachment(self, chat: Handle, path: Path, data: bytes) -> bytes | None:
        """Give other content for a file of this machine that the user attaches, as with @path, or None.

        `path` is absolute, with its links unresolved. The hook may ask the user. If it raises, nothing is sent.
        """

    @hookspec("collect")
    def chat_status(self, chat: Handle) -> str | Status | None:
        """Give a few words for the status line, or for the window's title.

        Runs after each command, as a run goes on and ends, and after `chat.refresh()`. It has two seconds.
        """

    @hookspec("collect")
    def render_call(self, call: Call) -> Content | None:
        """Give what to show for a call that has passed the gates, "" for nothing, or None to pass.

        Like every renderer it is a plain function, not async, and the first plugin to give something wins. No renderer
        is asked about a question, so an approval always shows the whole call.
        """

    @hookspec("collect")
    def render_result(self, call: Call, result: ToolResult) -> Content | None:
        """Give what to show for a call's result, "" for nothing, or None to pass. An error is never hidden."""

    @hookspec("collect")
    def render_notice(self, notice: events.Notice) -> Content | None:
        """Give what to show for a notice that this plugin emitted, "" for nothing, or None to pass.

        A notice that no plugin renders shows its data's `diff`, as a unified diff, or else its `text`.
        """

    @hookspec("pipeline")
    def render_reply(self, text: str) -> str | None:
        """Give other Markdown to show for a reply's text, or None. What is stored and sent to the model stays.

        It is a plain function, not async. `text` is a whole reply or, while one streams, some whole blocks of it.
        """

    @hookspec("gate")
    def before_move(self, chat: Handle, move: Move) -> Deny | None:
        """Have a say before the user leaves, forks or rewinds a session. It may ask the user.

        `Deny` keeps the user there, and so does an exception, except at "exit". It is not called where the user
        cannot be kept, as when a window closes.
        """

    @hookspec("notify")
    def chat_left(self, chat: Handle, move: Move) -> None:
        """Hear that the user leaves a session, also at exit. `chat` still stands for it. It has a minute."""

    @hookspec("notify")
    def chat_entered(self, chat: Handle, move: Move) -> None:
        """Hear that the user has entered a session. It may ask, as when it offers to undo what a rewind dropped."""

    @hookspec("notify")
    def chat_background(self, chat: Handle) -> None:
        """Work while the user is in a session, as by waiting for a file to change and then calling `chat.send`.

        It is async, and has a task of its own. That is cancelled when the user leaves or the agent changes.
        """


class Frontend(Plugin):
    """Declare the seams of the front ends, which call them without this being enabled."""

    seams: ClassVar[type | None] = FrontendSeams
