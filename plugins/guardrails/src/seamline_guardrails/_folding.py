"""Text as a reader takes it: escapes decoded, invisible characters gone, and variant letters and digits made plain."""

from __future__ import annotations

import json
import re
import unicodedata
from bisect import bisect_left, bisect_right
from functools import lru_cache

_UNUSUAL = r'\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4}|(?-i:\\[nrt"\\/])|[^\x00-\x7f]'


@lru_cache(maxsize=2**15)
def _plain(piece: str) -> str:
    if piece[0] == "\\":
        piece = json.loads(f'"{piece.lower()}"')
    match unicodedata.category(piece):
        case "Cf" | "Cs":
            return ""
        case "Nd":
            return str(unicodedata.digit(piece))
        case "Pd":
            return "-"
    plain = unicodedata.normalize("NFKC", piece)
    return plain if len(plain) <= 3 else piece  # or a text could grow eighteenfold


class Folded:
    """The folded `text`, and the way back to places in the original."""

    def __init__(self, original: str) -> None:
        self._starts: list[int] = []  # in the folded text, of each piece whose length changed
        self._pieces: list[tuple[int, int, int]] = []  # its end there, and its start and end in the original
        shift = 0

        def fold(match: re.Match[str]) -> str:
            nonlocal shift
            if len(plain := _plain(match[0])) != len(match[0]):
                self._starts.append(start := match.start() + shift)
                self._pieces.append((start + len(plain), *match.span()))
                shift += len(plain) - len(match[0])
            return plain

        self.text = re.sub(_UNUSUAL, fold, original, flags=re.IGNORECASE | re.ASCII)

    def original(self, start: int, end: int) -> tuple[int, int]:
        if (index := bisect_right(self._starts, start)) > 0:
            stop, first, last = self._pieces[index - 1]
            start = first if start < stop else last + start - stop
        if (index := bisect_left(self._starts, end)) > 0:
            stop, _, last = self._pieces[index - 1]
            end = last + max(0, end - stop)
        return start, end
