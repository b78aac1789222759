"""Finds values in text, however they are commonly spelt, and puts their placeholders back."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any

from seamline import File, Text, ToolResult
from seamline_attachments import masked_file, read

_MIN_LINE = 16
_WRAP = r"(?:\r?\n|\\n)?"
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"}
_OTHER_FORMS = {" ": [r"\+"], "\n": [r"\r\n", r"\\n"], "\r": [r"\\r"], "\t": [r"\\t"], "'": ["'\"'\"'", r"'\\''"]}


class _Spelling:
    """A long key's pattern is slow to compile, so that waits until its beginning turns up."""

    def __init__(self, pieces: tuple[str, ...]) -> None:
        self._pieces, self._beginning = pieces, re.compile("".join(pieces[:12]))

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        return re.compile("".join(self._pieces))

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self._whole.finditer(text)] if self._beginning.search(text) else []


class Masker:
    def __init__(self, values: Mapping[str, str]) -> None:
        found = [(name, pattern) for name, value in values.items() for pattern in _patterns(value, values)]
        self._spellings = [(name, _Spelling(pattern)) for name, pattern in dict.fromkeys(found)]
        self._placeholders = re.compile("|".join(map(re.escape, values)))

    async def result(self, result: ToolResult) -> ToolResult:
        content = []
        for part in result.content:
            if isinstance(part, Text):
                part = part.replace(text=self.text(part.text))
            elif isinstance(part, File):
                part = await self._file(part)
            content.append(part.replace(opaque=self._json(part.opaque)))
        output = self._json(result.output)
        return result.replace(content=tuple(content), output=output, opaque=self._json(result.opaque))

    async def _file(self, file: File) -> File | Text:
        """A format that we cannot read passes, as an image does. Otherwise a vault would cost every such file."""
        reading = await read(file)
        if reading.text or reading.is_pdf:
            return await masked_file(file, self.text)
        return file.replace(name=self.text(file.name))

    def text(self, text: str) -> str:
        """Matches may overlap, as a password does the URL that holds it. All that any of them covers is hidden."""
        spans = [(*span, name) for name, spelling in self._spellings for span in spelling.spans(text)]
        if not spans:
            return text
        spans += [(*match.span(), match[0]) for match in self._placeholders.finditer(text)]
        pieces, done = [], 0
        for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1])):
            if end > done:
                pieces += [text[done:start], name]
                done = end
        return "".join(pieces) + text[done:]

    def _json(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self._json(key): self._json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._json(item) for item in value]
        if isinstance(value, int | float) and (masked := self.text(str(value))) != str(value):
            return masked
        return value


def _patterns(value: str, values: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    core = value.strip()
    yield from map(_escaped, (core, core.lower(), core.upper()))  # a URL's host comes back in lower case
    for name, other in values.items():  # the kernel has already masked the values that it filled in
        if other in core and other != core:
            yield _escaped(core.replace(other, name))
    for line in map(str.strip, core.splitlines()):  # a key's lines come back numbered, indented or one by one
        if len(line) >= _MIN_LINE and not line.startswith("-----"):
            yield _escaped(line)
    data = _bytes(core)
    for digits in (data.hex(), data.hex().upper()):
        yield _spread(re.findall("..", digits), r"[\s:]{0,2}")
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield (*_spread(encode(data).decode().rstrip("="), _WRAP), "={0,2}")
        for shift in range(3):  # within longer data, as in Basic authentication: the characters that it alone decides
            inner = encode(bytes(shift) + data).decode()[(shift * 8 + 5) // 6 : (shift + len(data)) * 8 // 6]
            yield _spread(inner, _WRAP)


def _spread(pieces: Iterable[str], gap: str) -> tuple[str, ...]:
    first, *rest = map(re.escape, pieces)
    return first, *(gap + piece for piece in rest)


def _escaped(text: str) -> tuple[str, ...]:
    """Encoders disagree on which characters need escaping, so each may take any of its forms."""
    pieces = []
    for character, run in groupby(text):
        count = len(list(run))
        if character.isascii() and character.isalnum():
            pieces.append(character * count)
        elif character == "\\":  # as one repeat: choosing one by one would take exponential time
            pieces.append(rf"(?:\\|%(?:25)?5[cC]){{{count},{count * 4}}}")
        else:
            pieces.append(f"(?:{'|'.join(_forms(character))})" * count)
    return tuple(pieces)


def _forms(character: str) -> list[str]:
    data, units = _bytes(character), character.encode("utf-16-be", "surrogatepass").hex()
    coded = [
        "".join(f"%(?:25)?{byte:02x}" for byte in data),
        "".join(rf"\\x{byte:02x}" for byte in data),
        "".join(rf"\\u{unit}" for unit in re.findall("....", units)),
        f"&#0*{ord(character)};",
        f"&#x0*{ord(character):x};",
        *([_ENTITIES[character]] if character in _ENTITIES else []),
    ]
    return [f"(?i:{'|'.join(coded)})", *_OTHER_FORMS.get(character, ()), r"\\{0,3}" + re.escape(character)]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
