"""What the two formats' replies share: JSON events, or one JSON document from a server that does not stream."""

from abc import ABC, abstractmethod
from typing import Any

from seamline import Deltas, Response, Usage
from seamline_http import BadReply, ErrorReply, EventReader, as_object, load_json
from seamline_openai._usage import read_usage

_NO_USAGE = Usage()


class StreamDecoder(ABC):
    """Decodes one reply, reporting it to `deltas` as it arrives."""

    def __init__(self, deltas: Deltas) -> None:
        self._deltas = deltas
        self._events = EventReader()
        self._usage = _NO_USAGE
        self._done = False

    def feed(self, chunk: bytes) -> bool:
        for name, data in self._events.feed(chunk):
            if name == "error":
                raise ErrorReply(data)
            if data.startswith(b"[DONE]"):
                self._done = True
            elif data and name != "ping":
                self._event(name, event if type(event := load_json(data)) is dict else _unwrapped(event))
            if self._done:
                break
        return self._done

    def finish(self) -> Response:
        body = self._events.unstreamed()
        if body is not None:
            reply = load_json(body)
            self._whole(reply if isinstance(reply, dict) else _unwrapped(reply))
        return self._response()

    def _count(self, usage: Any, **uses: int) -> None:
        self._usage = read_usage(as_object(usage))
        if any(uses.values()):
            self._usage = self._usage.replace(**uses)
        self._deltas.usage(self._usage)

    @abstractmethod
    def _event(self, name: str, event: dict[str, Any], /) -> None: ...

    @abstractmethod
    def _whole(self, reply: dict[str, Any]) -> None:
        """Some servers ignore `stream`, or report an error as plain JSON under status 200."""

    @abstractmethod
    def _response(self) -> Response: ...


def _unwrapped(value: Any) -> dict[str, Any]:
    if isinstance(value, list) and value and as_object(value[0]).get("error"):
        raise ErrorReply(value)
    raise BadReply("JSON that is not an object", value)
