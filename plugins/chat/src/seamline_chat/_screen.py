"""What the chat needs of the place where it is shown."""

from collections.abc import Sequence
from typing import Protocol

from rich.console import RenderableType

from seamline import Answer, Question


class Screen(Protocol):
    attended: bool
    """Whether somebody is there to `ask`."""

    def show(self, item: RenderableType) -> None:
        """Add to the transcript."""

    def link(self, line: str) -> None:
        """Add a line that has an address, without breaking it, so that the terminal can make a link of it."""

    def stream(self, piece: str, *, reasoning: bool = False) -> None:
        """Add to the reply that is arriving."""

    def settle(self, *, keep: bool = True) -> None:
        """End that reply, or take it back."""

    def redraw(self) -> None:
        """The status line or a pinned panel has changed."""

    def draft(self, text: str) -> None:
        """Put text into the input box."""

    def remember_typed(self, keep: bool) -> None:
        """Store the lines that were typed since the last call, or drop them."""

    async def ask(self, question: Question) -> Answer | None:
        """None leaves the question open. A cancellation dismisses it."""

    async def ask_for_plugin(self, text: str, choices: Sequence[str], default: str) -> str | None:
        """A question from outside any run."""
