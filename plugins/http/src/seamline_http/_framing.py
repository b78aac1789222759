"""Splits a stream of bytes into lines or server-sent events, wherever the network happened to cut it."""

from seamline_http._failures import BadReply

MAX_EVENT_BYTES = 16_000_000
_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")


class LineReader:
    """Lines, as for NDJSON. Only CR, LF and CRLF end one: U+2028, U+2029 and U+0085 are text."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False
        self._first = True

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes, without their endings. Raises BadReply past 16 MB in one line."""
        if not chunk:
            return []
        lines = chunk.splitlines()
        if self._after_cr and chunk.startswith(b"\n"):
            del lines[0]
        self._after_cr = chunk.endswith(b"\r")
        unfinished = b"" if self._after_cr or chunk.endswith(b"\n") else lines.pop()
        if lines:
            if self._partial:
                lines[0] = b"".join((self._partial, lines[0]))
                self._partial.clear()
            if self._first:
                lines[0], self._first = _opening(lines[0]), False
        self._partial += unfinished
        if len(self._partial) > MAX_EVENT_BYTES:
            raise BadReply(f"a line longer than {MAX_EVENT_BYTES // 10**6} MB")
        return lines

    def rest(self) -> bytes:
        """What has come since the last line ending."""
        rest = bytes(self._partial)
        return _opening(rest) if self._first else rest


def _opening(line: bytes) -> bytes:
    """A stream is UTF-8 as the web's standards decode it, which drops a mark at its very start."""
    return line.decode("utf-8-sig", "surrogateescape").encode("utf-8", "surrogateescape")


class EventReader:
    """Server-sent events. One that no blank line has ended is never given out."""

    def __init__(self) -> None:
        self._lines = LineReader()
        self._name = ""
        self._data: list[bytes] = []
        self._size = 0
        self._unstreamed: bytearray | None = bytearray()  # all bytes so far, until an event shows that this is a stream

    def feed(self, chunk: bytes) -> list[tuple[str, bytes]]:
        """The name ("" if none) and data of each event that this chunk completes. Raises BadReply past 16 MB in one.

        Some model servers report a failure outside the format, as an `error:` field or a bare line of JSON.
        Ignoring it would hide the failure, so it is given as an event named "error".
        """
        events: list[tuple[str, bytes]] = []
        name, data, size = self._name, self._data, self._size
        for line in self._lines.feed(chunk):
            if not line:
                if data:
                    events.append((name, b"\n".join(data)))
                    data.clear()
                name, size = "", 0
                continue
            field, _, value = line.partition(b":")
            if field == b"data":
                data.append(value.removeprefix(b" "))
                if (size := size + len(line)) > MAX_EVENT_BYTES:
                    raise BadReply(f"an event larger than {MAX_EVENT_BYTES // 10**6} MB")
            elif field == b"event":
                name = value.removeprefix(b" ").decode("utf-8", "replace")
            elif field == b"error":
                events.append(("error", value.strip()))
            elif field == b'{"error"':
                events.append(("error", line))
        self._name, self._size = name, size
        if events:
            self._unstreamed = None
        elif self._unstreamed is not None:
            self._unstreamed += chunk
            if len(self._unstreamed) > MAX_EVENT_BYTES:
                raise BadReply(f"{MAX_EVENT_BYTES // 10**6} MB without an event")
        return events

    def unstreamed(self) -> bytes | None:
        """The whole body, if it was no stream. Some servers ignore `stream`, or send an error as plain JSON."""
        body = _opening(bytes(self._unstreamed or b"")).strip()
        if any(field.startswith(body[: len(field)]) for field in _FIELDS):  # a stream that broke off early
            return None
        return body
