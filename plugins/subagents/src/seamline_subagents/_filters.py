"""What an agent sees of a conversation that is handed to it."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from seamline import Image, Message, PluginError, Text

MARK = "[Automatic notice, not from the user]"


def from_user(message: Message) -> bool:
    """What the user wrote, also once this plugin has passed it on."""
    passed_on = message.author == "subagents" and not message.text.startswith(MARK)
    return message.role == "user" and (message.author == "user" or passed_on)


def _text(messages: list[Message]) -> list[Message]:
    said = [message for message in messages if message.role == "assistant" or from_user(message)]
    bare = [m.replace(parts=tuple(part for part in m.parts if isinstance(part, Text | Image))) for m in said]
    return [message for message in bare if message.parts]


def _last(messages: list[Message]) -> list[Message]:
    return [message for message in messages if from_user(message)][-1:]


FILTERS = {"text": _text, "last": _last}


async def filtered(
    how: Callable[[list[Message]], Any] | str | None, messages: Sequence[Message], name: str
) -> list[Message]:
    if how is None:
        return list(messages)
    kept = (FILTERS[how] if isinstance(how, str) else how)(list(messages))
    kept = await kept if inspect.isawaitable(kept) else kept
    if not isinstance(kept, Sequence) or not all(isinstance(message, Message) for message in kept):
        raise PluginError(f"The filter of the handoff '{name}' must return a list of messages, not {kept!r:.80}.")
    return list(kept)
