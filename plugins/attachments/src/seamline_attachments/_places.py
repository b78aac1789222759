"""Finding a conversation's attachments, and putting other parts in their place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count
from typing import Any

from seamline import File, Image, Message, Request, Transcript
from seamline_attachments._reading import fingerprint


@dataclass(frozen=True, eq=False)
class Place:
    """One occurrence of an attachment. `key` is the same in later turns. `is_new` if the model has not yet taken it."""

    part: File | Image
    message: int
    position: int
    key: str
    is_new: bool
    is_awaiting_answer: bool  # it is in a user's message that has had no final answer
    is_repeat: bool  # a plugin quotes it from such a message, as a handoff does


def _content(message: Message) -> Sequence[Any]:
    return message.result.content if message.result else message.parts


def _has_attachment(message: Message, _: int) -> bool:
    return any(isinstance(part, File | Image) for part in _content(message))


def find(request: Request) -> list[Place]:
    """The attachments, oldest first."""
    messages = request.messages
    flags = messages.map("attachments", _has_attachment)
    if not any(flags):
        return []
    replies = (index for index in reversed(range(len(messages))) if messages[index].model == request.model)
    last_reply = next(replies, -1)
    answers = (index for index in reversed(range(len(messages))) if _is_answer(messages[index]))
    last_answer = next(answers, -1)
    places = []
    seen = Counter[str]()
    for index in compress(count(), flags):
        result = messages[index].result
        for position, part in enumerate(_content(messages[index])):
            if isinstance(part, File | Image):
                # The same file, sent again, is another occurrence and gets another try.
                name = f"{fingerprint(part)[:16]} {result.call_id if result else 'user'}"
                seen[name] += 1
                is_repeat = not result and _is_quoted(part, messages, index)
                is_awaiting_answer = not result and index > last_answer
                key = f"{name} {seen[name]}"
                places.append(Place(part, index, position, key, index > last_reply, is_awaiting_answer, is_repeat))
    return places


def _is_answer(message: Message) -> bool:
    return message.role == "assistant" and not message.calls


def _is_quoted(part: File | Image, messages: Sequence[Message], index: int) -> bool:
    if messages[index].author == "user":
        return False
    for earlier in reversed(range(index)):
        message = messages[earlier]
        if _is_answer(message):
            break
        if message.role == "user" and part in message.parts:
            return True
    return False


def with_parts(request: Request, parts: Mapping[Place, Any]) -> Request:
    """The request with these parts in these places: the very same request if they are there already."""
    changes = {place: part for place, part in parts.items() if part is not place.part}
    if not changes:
        return request
    messages = list(request.messages)
    for place, part in changes.items():
        message = messages[place.message]
        content = list(_content(message))
        content[place.position] = part
        if message.result:
            content = [message.result.replace(content=tuple(content))]
        messages[place.message] = message.replace(parts=tuple(content))
    return request.replace(messages=Transcript(messages))
