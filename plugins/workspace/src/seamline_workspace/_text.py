"""A file's bytes as text: UTF-8, or UTF-16 or UTF-32 with its byte-order mark."""

import codecs
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

CHUNK = 65_536
READABLE = "text in UTF-8, or in UTF-16 or UTF-32 with a byte-order mark"


def _encoding_of(head: bytes) -> str:
    encoding = json.detect_encoding(head)
    # Its other answers are guesses from NUL bytes, which hold for JSON but not for any file.
    return encoding if encoding in ("utf-8-sig", "utf-16", "utf-32") else "utf-8"


def is_binary(head: bytes) -> bool:
    return 0 in head and "\0" in head.decode(_encoding_of(head), "replace")


def pieces_of(descriptor: int, head: bytes) -> Iterator[str]:
    """`head` and then the rest of the file, in pieces of bounded size. Wrong bytes become U+FFFD."""
    chunks = chain([head], iter(partial(os.read, descriptor, CHUNK), b""))
    return codecs.iterdecode(chunks, _encoding_of(head), "replace")


@dataclass(frozen=True)
class Decoded:
    """A whole file's text, with what it takes to give the same bytes back. A wrong byte is a lone surrogate in it."""

    text: str
    encoding: str
    mark: bytes

    @classmethod
    def of(cls, data: bytes) -> "Decoded | None":
        """None for a binary file, and for damaged UTF-16 or UTF-32."""
        if is_binary(data[:CHUNK]):
            return None
        encoding = _encoding_of(data)
        is_wide = encoding in ("utf-16", "utf-32")
        try:
            text = data.decode(encoding, "strict" if is_wide else "surrogateescape")
        except UnicodeError:
            return None
        if is_wide:  # these codecs would write this machine's byte order, and the file must keep its own
            encoding += "-le" if data[0] == 0xFF else "-be"
        encoding = encoding.removesuffix("-sig")
        size = len(text.encode(encoding, "surrogateescape"))
        return cls(text, encoding, mark=data[: len(data) - size])

    @property
    def shown(self) -> str:
        """The text as the model reads it."""
        return self.text.encode(errors="surrogateescape").decode(errors="replace")

    @property
    def is_foreign(self) -> bool:
        """Whether it has wrong bytes, as text in Latin-1 or Shift JIS does."""
        return self.shown != self.text

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding, "surrogateescape")
