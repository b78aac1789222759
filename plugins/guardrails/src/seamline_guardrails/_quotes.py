"""Keeping a judged text out of the reason for its verdict, which is stored even if the text is not."""

from __future__ import annotations

import re

GAP = "[...]"
MAX_REASON = 2_000
PHRASE_WORDS = 4  # fewer words in a row may be shared by chance
_WORD = r"\w++(?:[@.'+-]\w++)*+"


def without_quotes(reason: str, text: str) -> str:
    """The reason with a gap for the whole text, and for any phrase, number or address of it."""
    text = text.strip()
    if not text:
        return reason
    # Not inside a longer word, or the text "no" would be cut out of "not".
    if len(text) >= 16 or re.search(rf"(?<!\w){re.escape(text)}(?!\w)", reason):
        reason = reason.replace(text, GAP)

    reason = reason[:MAX_REASON]
    matches = list(re.finditer(_WORD, reason))
    words = [match[0].casefold() for match in matches]
    known = f" {' '.join(re.findall(_WORD, text.casefold()))} "
    quoted = {index for index, word in enumerate(words) if _is_telling(word) and word in known}
    for start in range(len(words) - PHRASE_WORDS + 1):
        if f" {' '.join(words[start : start + PHRASE_WORDS])} " in known:
            quoted.update(range(start, start + PHRASE_WORDS))

    kept = []
    position = 0
    for index in sorted(quoted):
        if index - 1 not in quoted:
            kept += [reason[position : matches[index].start()], GAP]
        position = matches[index].end()
    return "".join([*kept, reason[position:]])


def _is_telling(word: str) -> bool:
    """Whether one word is a quotation by itself: a number, an address, or a phrase in a script without spaces."""
    return len(word) >= 16 or (len(word) >= 4 and re.search(r"[\d@]", word) is not None)
