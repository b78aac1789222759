"""Amazon's binary event stream, as named JSON events. botocore checks and splits it."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from botocore.eventstream import EventStreamBuffer, EventStreamHeaderParser, ParserError

from seamline_http import BadReply, ErrorReply, load_json

_PIECE_BYTES = 16_384  # the buffer copies all that it holds after each event
# The status that each exception would have had, had it come before the stream.
_STATUSES = {"throttlingexception": 429, "validationexception": 400, "accessdeniedexception": 403}


class _KnownHeaders:
    """Every delta has the same headers, and parsing them each time would cost as much as all the rest."""

    @staticmethod
    @lru_cache(maxsize=32)
    def parse(data: bytes) -> Any:
        return EventStreamHeaderParser().parse(data)


class EventReader:
    def __init__(self) -> None:
        self._buffer: Any = EventStreamBuffer()
        # Should botocore rename this, only speed is lost.
        self._buffer._header_parser = _KnownHeaders  # type: ignore[attr-defined]
        self._start = b""  # for an error's message

    def feed(self, chunk: bytes) -> Iterator[tuple[Any, dict[str, Any]]]:
        """The name and fields of each event that this chunk completes. Raises ErrorReply for an exception."""
        self._start = self._start or chunk[:1000]
        try:
            for at in range(0, len(chunk), _PIECE_BYTES):
                self._buffer.add_data(chunk[at : at + _PIECE_BYTES])
                for message in self._buffer:
                    headers = message.headers
                    if headers.get(":message-type") != "event":
                        raise _failure(headers, message.payload)
                    fields = load_json(message.payload)
                    if type(fields) is not dict:
                        raise BadReply("an event that is not an object", message.payload)
                    yield headers.get(":event-type"), fields
        except (ParserError, ValueError, LookupError, struct.error):
            raise BadReply("something that is not Amazon's event stream, or is damaged", self._start) from None


def _failure(headers: dict[str, Any], payload: bytes) -> ErrorReply:
    kind = str(headers.get(":exception-type") or headers.get(":error-code"))
    fields = load_json(payload) if payload else {}
    said = fields.get("message") or fields.get("Message") if isinstance(fields, dict) else fields
    message = f"{kind}: {said or headers.get(':error-message')}"
    return ErrorReply({"message": message, "status": _STATUSES.get(kind.lower(), 500)})
