"""Where patterns and personal data occur in a text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from seamline_guardrails._folding import Folded
from seamline_guardrails._personal import Kind, candidates

MAX_CHARS = 5_000_000
MAX_SECONDS = 10.0


class TooMuch(Exception):
    """The text cannot be searched within the limits."""


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    """A kind of personal data, or "" for a pattern."""


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ValueError(f"the pattern is not valid ({problem}). RE2 has no lookaround or backreferences") from None


def _pattern(pattern: str) -> str:
    if _compile(pattern).search(""):
        raise ValueError("the pattern matches empty text. Make it need at least one character")
    return pattern


def listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _kinds(given: Any) -> Any:
    return get_args(Kind) if given is True else () if given is False else listed(given)


if TYPE_CHECKING:
    Kinds = Sequence[Kind] | bool
else:  # True becomes the list of all, and an error speaks of the list alone
    Kinds = Annotated[tuple[Kind, ...], BeforeValidator(_kinds)]


class Sought(BaseModel):
    """What to look for."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    patterns: Annotated[Sequence[Annotated[str, AfterValidator(_pattern)]], BeforeValidator(listed)] = ()
    personal_data: Kinds = ()


def deadline() -> float:
    return monotonic() + MAX_SECONDS


def find(sought: Sought, text: str, until: float) -> Iterator[Span]:
    """Spans of the text as it is written and as it reads, in no order. They may overlap."""
    if len(text) > MAX_CHARS:
        raise TooMuch(f"it has more than {MAX_CHARS:,} characters")
    folded, ends = Folded(text), set()
    if folded.text != text:
        for start, end, kind in _search(sought, folded.text, until):
            span = Span(*folded.original(start, end), kind)
            ends.add(span.end)
            yield span
    for span in _search(sought, text, until):
        if not (span.end in ends and text[span.start - 1 : span.start] == "\\"):  # else it would split an escape
            yield span


def _search(sought: Sought, text: str, until: float) -> Iterator[Span]:
    assert not isinstance(sought.personal_data, bool)
    searches: list[tuple[str, Iterator[tuple[int, int]]]] = [(k, candidates(k, text)) for k in sought.personal_data]
    searches += [("", (match.span() for match in _compile(pattern).finditer(text))) for pattern in sought.patterns]
    for kind, spans in searches:
        _watch(until)
        for start, end in spans:
            _watch(until)  # one search is linear, but a text may call for very many
            if end > start:
                yield Span(start, end, kind)


def _watch(until: float) -> None:
    if monotonic() > until:
        raise TooMuch(f"searching it takes more than {MAX_SECONDS:g} seconds")
