"""A file's text as UTF-8, in pieces of bounded size."""

import codecs
import os
from collections.abc import Iterator

CHUNK = 65_536
_MARKS = {  # UTF-32's little-endian mark begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_ANY_MARK = tuple(_MARKS)


def encoding_of(head: bytes) -> str | None:
    """The encoding of the file that begins so, or None if it is binary."""
    if head.startswith(_ANY_MARK):
        return next(name for mark, name in _MARKS.items() if head.startswith(mark))
    if 0 not in head:
        return "utf-8"
    for name in ("utf-16-le", "utf-16-be"):  # with no mark, it is recognisable only where it is mostly ASCII
        sample = head[:512].decode(name, "replace")
        if len(sample) >= 4 and "\0" not in sample:
            visible = "".join(sample.split())
            if visible.isprintable() and len(sample.encode("ascii", "ignore")) >= 0.8 * len(sample):
                return name
    return None


def chunks(descriptor: int, head: bytes, encoding: str) -> Iterator[bytes]:
    """`head` and then the rest of the file. Bytes that are wrong in a UTF-8 file are passed on as they are."""
    data = head.removeprefix(codecs.BOM_UTF8)
    decoder = None if encoding.startswith("utf-8") else codecs.getincrementaldecoder(encoding)("replace")
    while data:
        yield decoder.decode(data).encode() if decoder else data
        data = os.read(descriptor, CHUNK)
    if decoder:
        yield decoder.decode(b"", final=True).encode()
