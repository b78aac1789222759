"""What an agent sees of a conversation that is handed to it."""

import inspect
from collections.abc import Callable, Container, Sequence
from typing import Any

from seamline import File, Image, Message, PluginError, Text

MARK = "[Automatic notice, not from the user]"


def is_notice(message: Message, relays: Container[str]) -> bool:
    """This plugin's own word to a model. `relays` are the names that it has."""
    return message.role == "user" and message.author in relays and message.text.startswith(MARK)


def from_user(message: Message, relays: Container[str]) -> bool:
    """What the user wrote, also once a plugin with one of the names in `relays` has passed it on."""
    passed_on = message.author in relays and not is_notice(message, relays)
    return message.role == "user" and (message.author == "user" or passed_on)


def _text(messages: list[Message], relays: Container[str]) -> list[Message]:
    said = [message for message in messages if message.role == "assistant" or from_user(message, relays)]
    bare = [m.replace(parts=tuple(part for part in m.parts if isinstance(part, Text | Image | File))) for m in said]
    return [message for message in bare if message.parts]


def _last(messages: list[Message], relays: Container[str]) -> list[Message]:
    return [message for message in messages if from_user(message, relays)][-1:]


FILTERS = {"text": _text, "last": _last}


async def filtered(
    how: Callable[[list[Message]], Any] | str | None, messages: Sequence[Message], name: str, relays: Container[str]
) -> list[Message]:
    if how is None:
        return list(messages)
    if isinstance(how, str):
        return FILTERS[how](list(messages), relays)
    kept = how(list(messages))
    kept = await kept if inspect.isawaitable(kept) else kept
    if not isinstance(kept, Sequence) or not all(isinstance(message, Message) for message in kept):
        raise PluginError(f"The filter of the handoff '{name}' must return a list of messages, not {kept!r:.80}.")
    return list(kept)
