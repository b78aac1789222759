"""A file's bytes as text: UTF-8, or UTF-16 with its byte-order mark."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import webencodings

CHUNK = 65_536
READABLE = "text in UTF-8, or in UTF-16 with a byte-order mark"


def is_binary(head: bytes) -> bool:
    return 0 in head and "\0" in webencodings.decode(head, "utf-8", "replace")[0]


def pieces_of(descriptor: int, head: bytes) -> Iterator[str]:
    """`head` and then the rest of the file, in pieces of bounded size. Wrong bytes become U+FFFD."""
    chunks = chain([head], iter(partial(os.read, descriptor, CHUNK), b""))
    return webencodings.iter_decode(chunks, "utf-8", "replace")[0]


@dataclass(frozen=True)
class Decoded:
    """A whole file's text, with what it takes to give the same bytes back. A wrong byte is a lone surrogate in it."""

    text: str
    encoding: str
    mark: bytes

    @classmethod
    def of(cls, data: bytes) -> "Decoded | None":
        """None for a binary file, and for damaged UTF-16."""
        if is_binary(data[:CHUNK]):
            return None
        try:
            text, encoding = webencodings.decode(data, "utf-8", "surrogateescape")
            size = len(text.encode(encoding.name, "surrogateescape"))
        except UnicodeError:
            return None
        return cls(text, encoding.name, mark=data[: len(data) - size])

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
