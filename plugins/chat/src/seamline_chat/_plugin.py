"""The seam through which plugins add commands."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar, Protocol

from seamline import Agent, Plugin, Usage, hookspec


class Conversation(Protocol):
    """What a command may touch. The session is in the journal only once it has had a run."""

    agent: Agent[Any]
    session_id: str
    tenant: str

    async def send(self, text: str) -> None:
        """Send a message as the user: it starts a run, or steers the one that is going on."""

    def count(self, usage: Usage) -> None:
        """Add what the command's own run has spent to the totals on the screen."""


class ChatSeams(Protocol):
    @hookspec("collect")
    def chat_commands(self) -> Mapping[str, Callable[[Conversation, str], Awaitable[str | None] | str | None]] | None:
        """Offer commands to `kernel chat`, by usage: "deploy TARGET" is typed as /deploy. Mark the hook `optional`.

        Runs outside any run, when the chat opens and whenever its agent changes. A command is a function, sync or
        async, of the conversation and the rest of the line, and its docstring's first line is its help. What it returns
        is shown as plain text, and so is an exception, after which the chat goes on. It may be called during a run.
        If it has an attribute `choices`, an async function of the conversation, that gives the words to complete.
        A name that is taken stays with the chat, or with the earlier plugin, and the user is told.
        """


class Chat(Plugin):
    """Declare the seam for the commands of `kernel chat`, which works without this being enabled."""

    seams: ClassVar[type | None] = ChatSeams
