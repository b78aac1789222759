"""Making a provider's reply fit to store and to send back."""

from __future__ import annotations

import json
from collections.abc import Callable

from seamline._values.errors import ModelError
from seamline._values.json_values import scrub
from seamline._values.messages import Call, Message, Part, Reasoning, Text, ToolResult
from seamline._values.models import Response

# The longest output that a model allows is about 500,000 characters, so more than these is a fault of the server.
MAX_ARGUMENT_CHARS = 2_000_000
MAX_REPLY_CHARS = 4_000_000

_NOT_RUN = {
    "length": "The reply reached the output limit, so none of its calls ran. Make them again, with less in each.",
    "refusal": "Not run: the reply was refused.",
}
_TOO_LARGE = f"The arguments are longer than {MAX_ARGUMENT_CHARS:,} characters. Call the tool again with less."


def tidy_reply(response: Response, call_id: Callable[[Call], str]) -> Response:
    """The reply without parts that no service takes back, and with an id and any reason not to run on each call."""
    parts: list[Part] = []
    size = 0
    for part in response.message.parts:
        if isinstance(part, ToolResult) or (isinstance(part, Text) and not part.text and not part.opaque):
            continue
        if isinstance(part, Text | Reasoning):
            size += len(part.text)
        elif isinstance(part, Call):
            length = len(json.dumps(part.arguments, ensure_ascii=False))
            if length > MAX_ARGUMENT_CHARS:
                part = Call(part.name, {}, part.id, _TOO_LARGE, part.opaque)
                length = 0
            size += length + len(part.name)
            if response.finish in _NOT_RUN:  # not even a repair may let it run
                part = part.replace(error=_NOT_RUN[response.finish], unparsed=None)
            part = part.replace(name=part.name or "unnamed", id=call_id(part))
        parts.append(part)
    if size > MAX_REPLY_CHARS:
        raise ModelError(f"The reply is longer than {MAX_REPLY_CHARS:,} characters. Check the server.", "protocol")
    message = Message("assistant", tuple(parts), response.message.author, based_on=response.message.based_on)
    return Response(message, response.usage, response.finish, scrub(response.detail[:500]))
