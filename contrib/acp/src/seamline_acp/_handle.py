"""The `chat` that plugins get in an editor."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import anyio
from acp import RequestError
from pydantic import ValidationError

from seamline import Agent, ConfigError, Image, Message, Run, RunResult
from seamline.cli import say, user_name
from seamline_acp._asking import Asker, Dismissed
from seamline_acp._view import View
from seamline_frontend import Content, Handle, Variant, opened_in_place_of
from seamline_sessions import Conversation


class EditorHandle(Handle):
    """The protocol lets an agent speak and ask only while it answers a prompt, and leaves sessions to the editor.

    Args:
        adopt: Puts a reconfigured agent, which is open, in the old one's place.
    """

    def __init__(
        self,
        conversation: Conversation,
        view: View,
        asker: Asker,
        variant: Variant,
        adopt: Callable[[Agent[Any]], Awaitable[None]],
    ) -> None:
        self.agent = conversation.agent
        self.session_id = conversation.session_id
        self.user = user_name()
        self.owner = conversation.user or ""
        self.unsent: list[Message] = []
        """What plugins have sent during this turn, for the session to take next."""
        self._conversation = conversation
        self._view = view
        self._asker = asker
        self._variant = variant
        self._adopt = adopt
        self._is_in_turn = False
        self._waits: set[anyio.CancelScope] = set()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        self._is_in_turn = True
        try:
            yield
        finally:
            self._is_in_turn = False
            self.unsent.clear()
            await self._view.flush()

    @contextmanager
    def running(self) -> Iterator[None]:
        self.busy = True
        try:
            yield
        finally:
            self.busy = False

    def stop_asking(self) -> None:
        """The turn was cancelled, or the editor has gone."""
        self._is_in_turn = False
        for scope in self._waits:
            scope.cancel()

    async def send(self, text: str, images: Sequence[Image] = ()) -> None:
        if not self._is_in_turn:
            raise ConfigError("In an editor, a plugin can send a message only while a prompt is being answered.")
        message = Message.user([text, *images] if text else list(images))
        if not self._conversation.steer(message):
            self.unsent.append(message)

    def show(self, content: Content) -> None:
        self._view.queue(content)

    def draft(self, text: str) -> None:
        self._view.queue_draft(text)

    async def ask(self, text: str, choices: Sequence[str] = (), *, default: str = "") -> str | None:
        if not self._is_in_turn:
            return None
        await self._view.flush()
        with anyio.CancelScope() as scope:
            self._waits.add(scope)
            try:
                answer = await self._asker.text(text, choices, default)
                return answer.value if answer is not None and isinstance(answer.value, str) else None
            except (Dismissed, ConnectionError):
                pass
            except (RequestError, ValidationError) as error:
                say(f"The editor gave no usable answer to a command's question: {error}")
            finally:
                self._waits.remove(scope)
        return None

    async def run_act(self, function: Callable[[Run], Any], **options: Any) -> RunResult[Any]:
        await self._view.flush()
        with self.running(), self._view.without_output():  # the command gets it, and decides what to show
            return await self._conversation.act(function, **options)

    async def reconfigure(
        self,
        *,
        model: str | None = None,
        profile: str | None = None,
        options: Mapping[str, Any] | None = None,
        reload: bool = False,
    ) -> None:
        if reload:
            raise ConfigError("Code is not reloaded in an editor, whose sessions all share it. Restart the agent.")
        if self.busy:
            raise ConfigError("This cannot be done during a run. Wait for its end, or cancel it.")
        variant = self._variant.changed(model, profile, options)
        await self._adopt(await opened_in_place_of(self.agent, variant.agent()))
        self._variant = variant
