"""Taking in a conversation that was held elsewhere."""

from __future__ import annotations

from collections.abc import Iterable

from seamline._values.errors import ConfigError
from seamline._values.messages import Call, Message, Part, ToolResult, without_reasoning
from seamline._values.records import digest
from seamline._values.transcript import malformation


def checked_history(messages: Iterable[Message]) -> tuple[Message, ...]:
    """The messages, ready to start a session. Raises ConfigError, with the place, if a service would refuse them."""
    remedy = "Pass a list of Message objects, as read_messages returns, with a result after each tool call."
    if isinstance(messages, str) or not isinstance(messages, Iterable):
        raise ConfigError(f"history cannot be {messages!r:.80}. {remedy}")
    messages = list(messages)
    problem = malformation([*messages, Message.user("The next message.")], ids_may_repeat=True)
    if problem:
        raise ConfigError(f"The history is broken: {problem} (counting from 0). {remedy}")
    history = []
    new_ids: list[str] = []  # of the calls whose results come next
    for index, message in enumerate(map(without_reasoning, messages)):
        parts: list[Part] = []
        for part in message.parts:
            # Services differ in the ids that they take, and some use one twice.
            if isinstance(part, Call):
                part = part.replace(id=digest(index, len(parts))[:9])
                new_ids.append(part.id)
            elif isinstance(part, ToolResult):
                part = part.replace(call_id=new_ids.pop(0))
            parts.append(part)
        author = message.author or ("user" if message.role == "user" else "history")
        if parts:
            history.append(message.replace(parts=tuple(parts), author=author))
    return tuple(history)
