"""Shows a model what it nearly wrote, since the difference is often one that cannot be seen."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

_MAX_SHOWN = 2000
_MAX_CANDIDATES = 20
_MIN_SIMILARITY = 0.6
_LOOKALIKES = str.maketrans(
    dict.fromkeys('\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb\u2032`"', "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff", "")
)


def folded(text: str) -> str:
    """The same for texts that differ only in spacing, case, kinds of quote and dash, or Unicode's forms."""
    return "".join(unicodedata.normalize("NFKD", text).translate(_LOOKALIKES).casefold().split())


def shared(old: Sequence[str], new: Sequence[str]) -> int:
    """The length of the beginning that they have in common."""
    return next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def first_difference(actual: str, given: str) -> str:
    at = shared(actual, given)
    return f"It has {_character(actual[at : at + 1])} where you gave {_character(given[at : at + 1])}."


def nearest_passage(text: str, wanted: str) -> str | None:
    """Says which lines of a text are most like a passage that is not in it, and how they differ."""
    lines, wanted_lines = text.split("\n"), wanted.strip("\n").split("\n")
    found = _same_when_folded(lines, wanted) or _most_similar(lines, wanted_lines)
    if found is None:
        return None
    passage, wanted = "\n".join(lines[found.start : found.stop]), wanted.strip("\n")
    start = _alignment(passage, wanted)
    at = start + shared(passage[start:], wanted)
    if at - start == len(wanted):
        difference = "The line breaks around it differ."
    else:
        difference = first_difference(passage[start:], wanted)
    if len(passage) > _MAX_SHOWN:
        # Whole words only, so that a plugin which redacts results still recognises what it looks for.
        begin, end = max(0, at - 200), at + 200
        words = passage[begin:end].split(" ")
        passage = " ".join(["…", *words[begin > 0 : -1], "…"])
    return f"The nearest text begins at line {found.start + 1}. {difference} It reads:\n{passage}"


def _same_when_folded(lines: list[str], wanted: str) -> range | None:
    flat, target = [folded(line) for line in lines], folded(wanted)
    start = "".join(flat).find(target)
    if not target or start < 0:
        return None
    touched, offset = [], 0
    for number, line in enumerate(flat):
        if offset + len(line) > start and offset < start + len(target):
            touched.append(number)
        offset += len(line)
    return range(touched[0], touched[-1] + 1)


def _most_similar(lines: list[str], wanted: list[str]) -> range | None:
    """Each word that a line shares with the passage votes for where it begins. The best few are then compared."""
    offsets = {word: offset for offset, line in enumerate(wanted) for word in _words(line)}
    votes: Counter[int] = Counter()
    for number, line in enumerate(lines):
        for word in _words(line) & offsets.keys():
            votes[max(0, number - offsets[word])] += len(word)

    def similarity(start: int) -> float:
        candidate = "\n".join(lines[start : start + len(wanted)]).strip()
        return SequenceMatcher(None, candidate[:500], "\n".join(wanted).strip()[:500], autojunk=False).ratio()

    best = max((start for start, _ in votes.most_common(_MAX_CANDIDATES)), key=similarity, default=None)
    if best is None or similarity(best) < _MIN_SIMILARITY:
        return None
    return range(best, best + len(wanted))


def _words(line: str) -> set[str]:
    return set(re.findall(r"\w+", line))


def _alignment(passage: str, wanted: str) -> int:
    """Where in the passage the wanted text was meant to begin, which may be in the middle of a line."""
    for length in (200, 40, 20, 10, 5, 3):
        at = passage.find(wanted[:length])
        if at >= 0 and wanted[:length].strip():
            return at
    if wanted[:1].isspace():
        return 0
    plain_passage, plain_wanted = (text.translate(_LOOKALIKES).lower() for text in (passage, wanted))
    return max(0, plain_passage.find(plain_wanted[:10]))


def _character(character: str) -> str:
    if not character:
        return "nothing"
    if character.isascii():
        return repr(character)
    return f"{character!r} (U+{ord(character):04X} {unicodedata.name(character, 'unnamed')})"
