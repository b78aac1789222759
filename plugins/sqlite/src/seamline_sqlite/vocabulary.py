"""What a journal's search index holds about a session. Any store may use it.

A session's vocabulary is its distinct words, without case or accents. A search finds parts of words, and languages that
have no spaces, so the index is keyed by fragments: every stretch of one to four characters, hashed to a number. The
fragments narrow the sessions down, and the vocabulary then decides.
"""

from __future__ import annotations

import json
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence

from seamline import Call, File, HostedUse, Image, Message, Reasoning, Text, ToolResult
from seamline.entries import CallChanged, Entry

__all__ = ["Query", "extended", "keys_of"]

# Stored indexes depend on all of these, so a change needs a new format.
_LONGEST = 4
_FRAGMENTS = 1 << 20
_ANYTHING = _FRAGMENTS  # the key of a vocabulary that is too large to cut into fragments
_LARGE = 500_000
# JSON's punctuation parts words too, so that it does not matter how a call's arguments are written out.
_WORD = re.compile(r"""[^\s\x00-\x1f\ud800-\udfff"'(){}\[\],:=\\]+""")


def extended(vocabulary: str, entries: Iterable[Entry], title: str) -> str:
    """The vocabulary, with the words of these entries' messages and of the title."""
    words = set(vocabulary.split())
    for text in (title, *_texts(entries)):
        words |= _words(text)
    return " ".join(sorted(words))


def keys_of(tenant: str, vocabulary: str) -> list[int]:
    """The numbers under which the index lists a session."""
    if len(vocabulary) > _LARGE:
        return [_tenant_key(tenant), _ANYTHING]
    longest = {vocabulary[start : start + _LONGEST] for start in range(len(vocabulary))}
    within_words = {fragment.partition(" ")[0] for fragment in longest}
    fragments = {fragment[:size] for fragment in within_words if fragment for size in range(1, _LONGEST + 1)}
    return [_tenant_key(tenant), *_hashed(fragments)]


class Query:
    """A search. A session that has all of `keys`, or all of `large_keys`, is a hit if its vocabulary `matches`."""

    def __init__(self, tenant: str, words: Sequence[str]) -> None:
        self.parts = sorted(_words(" ".join(words)))
        fragments = set[str]()
        for part in self.parts:
            size = min(len(part), _LONGEST)
            fragments.update(part[start : start + size] for start in range(len(part) - size + 1))
        self.keys = [_tenant_key(tenant), *_hashed(fragments)[:64]]  # more would narrow it no further
        self.large_keys = [_tenant_key(tenant), _ANYTHING]

    def matches(self, vocabulary: str) -> bool:
        return all(part in vocabulary for part in self.parts)


def _texts(entries: Iterable[Entry]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, CallChanged):
            yield json.dumps(entry.arguments, ensure_ascii=False)
        for value in vars(entry).values():
            yield from _texts_in(value)


def _texts_in(value: object) -> Iterator[str]:
    match value:
        case Message(parts=parts) | ToolResult(content=parts):
            for part in parts:
                yield from _texts_in(part)
        case Text():
            yield value.text
            yield from (f"{citation.title} {citation.url}" for citation in value.citations)
        case Reasoning():
            yield value.text
        case HostedUse():
            yield f"{value.tool} {value.input} {value.output}"
        case File():
            yield f"{value.name} {value.media_type}"
        case Call():
            yield f"{value.name} {json.dumps(value.arguments, ensure_ascii=False)}"
        case Image():
            yield value.media_type


def _words(text: str) -> set[str]:
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text).casefold()
        plain = {ord(char): "" for char in set(text) if unicodedata.combining(char)}
        plain[ord("\N{LATIN SMALL LETTER DOTLESS I}")] = "i"  # its capital is I
        text = text.translate(plain)
    return set(_WORD.findall(text))


def _hashed(fragments: Iterable[str]) -> list[int]:
    return sorted({zlib.crc32(fragment.encode()) % _FRAGMENTS for fragment in fragments})


def _tenant_key(tenant: str) -> int:
    return _ANYTHING + 1 + zlib.crc32(ascii(tenant).encode()) % _FRAGMENTS
