"""Completing commands, their arguments and paths."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from seamline.cli import printable
from seamline_chat._state import ChatState


class ChatCompleter(Completer):
    """Commands are offered as they are typed, and the rest on Tab."""

    def __init__(self, state: ChatState) -> None:
        self._state = state

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        text = document.text_before_cursor
        if text.startswith("/") and " " not in text and "/" not in text[1:]:
            for name, command in self._state.commands.items():
                if name.startswith(text[1:]):
                    yield Completion(f"/{name}", -len(text), display_meta=printable(command.help))
        elif complete_event.completion_requested:
            word = document.get_word_before_cursor(WORD=True).removeprefix("@")
            yield from PathCompleter(expanduser=True).get_completions(Document(word), complete_event)

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        name, space, word = document.text_before_cursor.partition(" ")
        command = self._state.commands.get(name[1:]) if space and name.startswith("/") else None
        found: list[Completion] = []
        with suppress(Exception):  # the command itself reports the problem, if it is run
            if not (command and hasattr(command.function, "choices")):
                found = list(self.get_completions(document, complete_event))
            elif complete_event.completion_requested:
                choices = await command.choices(self._state) or ()
                found = [Completion(printable(choice), -len(word)) for choice in choices if choice.startswith(word)]
        for completion in found:
            yield completion
