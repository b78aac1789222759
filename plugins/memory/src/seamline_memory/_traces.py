"""Recognising a forgotten or corrected fact in conversations, without keeping its text.

A fact is also in the conversation that it came from, and a session that has heard it can say it again. So forgetting
leaves a trace: digests of the fact's words, by which passages are erased and later ones are kept out of the archive.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from time import time

from pydantic import BaseModel, ConfigDict

from seamline_memory._items import Item
from seamline_memory._keywords import telling_words

USER, ASSISTANT = "User: ", "Assistant: "
_CODE = re.compile(r"(?!(19|20)\d\d$).*\d{4}")  # four digits in a row, but not a year


class Trace(BaseModel):
    """What is left of a fact. Each word is a digest."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    at: float
    words: frozenset[str]
    wrong: frozenset[str]
    """The words that a correction did not keep, or else all of them."""
    names: frozenset[str]
    """Those of `wrong` that had a capital or a digit. Without them a passage is about someone or something else."""
    codes: frozenset[str]
    """Those of `names` that give the fact away by themselves."""
    shown_since: float | None
    """For a note, since when it stood in prompts."""
    sources: frozenset[str]
    """The sessions in which the fact was the subject: where it was saved, and where it was forgotten."""
    origins: frozenset[str]
    """The ids of the passages that it was saved from, which may say it in quite other words."""

    @classmethod
    def of(cls, fact: Item, *, correction: str, sources: Iterable[str], origins: Iterable[str]) -> Trace:
        text = _said(fact.text)
        words = _digests(text)
        wrong = (words - _digests(correction)) or words
        # A capital tells nothing at the start of a sentence.
        inside = re.sub(r"(^|[.!?]\s+)[^\W\d]+\b", " ", text)
        names = " ".join(word for word in re.findall(r"\w+", inside) if word != word.lower() or re.search(r"\d", word))
        codes = " ".join(word for word in telling_words(text) if _CODE.match(word))
        shown_since = None
        if fact.pinned:
            shown_since = fact.created.timestamp() if fact.created else 0
        return cls(
            at=time(),
            words=words,
            wrong=wrong,
            names=wrong & _digests(names),
            codes=wrong & _digests(codes),
            shown_since=shown_since,
            sources=frozenset(filter(None, [fact.source, *sources])),
            origins=frozenset(origins),
        )

    def is_in(self, passage: str, before: str, sources: Collection[str], said_at: float) -> bool:
        """Whether a passage of these sessions gives the fact away. `before` is the one that it follows."""
        found = _digests(passage) & self.wrong
        if not found:
            return False
        if found & self.codes:
            return True
        if not self.sources.isdisjoint(sources):
            return bool(found & self.names) or len(found) >= len(self.wrong) // 4
        if self.names and not found & self.names:
            return False
        from_the_note = self.shown_since is not None and said_at >= self.shown_since and passage.startswith(ASSISTANT)
        if from_the_note and (found & self.names) - _digests(before):
            return True
        # An answer may be one word, whose question has the rest.
        together = (_digests(passage) | _digests(before)) & self.words
        return 3 * len(together) >= 2 * len(self.words)


def giving_away(traces: Sequence[Trace], passages: Sequence[Item], sources: Collection[str]) -> list[Item]:
    """Those of one session's passages, in their order, that hold a fact which was forgotten."""
    found, before = [], ""
    for passage in passages:
        said_at = passage.created.timestamp() if passage.created else 0
        if any(passage.id in t.origins or t.is_in(passage.text, before, sources, said_at) for t in traces):
            found.append(passage)
        before = passage.text
    return found


def _said(passage: str) -> str:
    return passage.removeprefix(USER).removeprefix(ASSISTANT)


@lru_cache(maxsize=8)  # each trace asks for the same two passages
def _digests(text: str) -> frozenset[str]:
    """They are short, so that many words have each."""
    return frozenset(hashlib.sha256(word.encode()).hexdigest()[:5] for word in telling_words(_said(text)))
