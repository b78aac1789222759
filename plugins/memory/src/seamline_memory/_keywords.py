"""Text as FTS5 indexes it, and a person's words as an FTS5 query.

FTS5 takes a whole Chinese sentence for one word. So each character of a script that is written without spaces is
indexed alone, and is searched for in pairs of neighbours.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'"
MAX_TERMS = 64
_UNSPACED = (  # Thai and Lao, Burmese, Khmer, kana, Han, and Hangul, whose particles join their words
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u31f0-\u31ff"
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af\uac00-\ud7af"
)
_CHARACTER = f"([{_UNSPACED}])"
_RUN = f"([{_UNSPACED}]+)"
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a about an and are as at be by did do does for from had has have how i in is it me my of on or our that the "
        "this to was we were what when where which who why with you your",
    )
)
_EVERYDAY = _COMMON | frozenset(
    re.findall(
        r"\w+",
        "all also always am any assistant been but can could don he her here him his if its just no not now ok okay "
        "please remember she should so than thanks their them then there these they those us user very will would yes",
    )
)


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return re.sub("[\u00ad\ufe00-\ufe0f]", "", unicodedata.normalize("NFKC", text).casefold())


def indexed(text: str) -> str:
    return text if text.isascii() else re.sub(_CHARACTER, r" \1 ", _folded(text))


def expressions(query: str) -> Iterator[str]:
    """What to try until something is found: whole words such as rack-07 and pairs of characters, then their pieces."""
    text = re.sub(r"['’]s\b", "", _folded(query))
    words: list[list[str]] = []
    for number, part in enumerate([text] if text.isascii() else re.split(_RUN, text)):
        if number % 2:
            words += [list(pair) for pair in pairwise(part)] or [[part]]
        else:
            words += filter(None, map(_pieces, re.split(r"[\s,;!?()|—]+", part)))
    if whole := _any_of(" ".join(word) for word in words):
        yield whole
    pieces = _any_of(piece for word in words for piece in word if len(piece) > 1 or not piece.isascii())
    if pieces and pieces != whole:
        yield pieces


def _pieces(word: str) -> list[str]:
    """Only letters, digits and marks remain, so nothing can end the quotes that they are put in."""
    return "".join([c if unicodedata.category(c)[0] in "LNM" else " " for c in word]).split()


def _any_of(phrases: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(phrases))
    telling = [phrase for phrase in distinct if phrase not in _COMMON] or distinct
    return " OR ".join(f'"{phrase}"' for phrase in telling[:MAX_TERMS])


def telling_words(text: str) -> set[str]:
    """The words that say what a text is about, in a form that ignores case, accents and English endings."""
    text = re.sub(r"['’](s|m|re|ve|ll|d|t)\b", "", _folded(text))
    words: set[str] = set()
    for number, part in enumerate(re.split(_RUN, text)):
        if number % 2:
            words |= {first + second for first, second in pairwise(part)} or {part}
            continue
        plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", part))
        joined = re.sub(r"(?<=\d)[ ,.-](?=\d)", "", plain)  # 77-31 is also 7731
        for chunk in {*plain.split(), *joined.split()}:
            words.update(_stems(chunk))
    return words


@lru_cache(maxsize=20_000)  # forgetting reads every conversation, and they share most of their words
def _stems(chunk: str) -> list[str]:
    return [
        re.sub(r"(?<=[a-z]{3})(ies|ing|ed|es|[sey])$", "", word) for word in _pieces(chunk) if word not in _EVERYDAY
    ]
