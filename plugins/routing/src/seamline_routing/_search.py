"""Ranking tools by the words that they share with a query (BM25)."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence

from seamline import ToolSpec, suggest

_MAX_QUERY_CHARS = 20_000
_NAME_WEIGHT = 3
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese, where each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_COMMON = frozenset(re.findall(r"\w+", "a an and are as at be by for from i in is it me my of on or the this to with"))


def _words(text: str) -> list[str]:
    words = _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    return [_stem(word) for word in words if word not in _COMMON]


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ies|ing|ed|es|(?<!s)s|e|y)$", "", word)


def _document(tool: ToolSpec) -> Counter[str]:
    parameters = " ".join(tool.schema.get("properties") or ())
    return Counter(_words(tool.name) * _NAME_WEIGHT + _words(f"{tool.description} {parameters}"))


def rank(query: str, tools: Sequence[ToolSpec]) -> list[str]:
    """The names of the tools that match at all, best first."""
    wanted = set(_words(query[-_MAX_QUERY_CHARS:]))
    documents = {tool.name: _document(tool) for tool in tools}
    spread = Counter(word for document in documents.values() for word in wanted & document.keys())
    if not spread:
        return []
    average = sum(document.total() for document in documents.values()) / len(documents)

    def score(document: Counter[str]) -> float:
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * document.total() / average)
        return sum(
            math.log(1 + (len(documents) - spread[word] + 0.5) / (spread[word] + 0.5)) * count / (count + damping)
            for word, count in document.items()
            if word in wanted
        )

    scores = {name: score(document) for name, document in documents.items()}
    return sorted((name for name in scores if scores[name]), key=lambda name: -scores[name])


def no_such_tool(name: str, known: Sequence[str]) -> str:
    """The end of an error's text, with the nearest name."""
    remedy = suggest(name, known) or "`kernel describe` lists the tools."
    return f"'{name:.80}', which is no tool. {remedy}"
