"""Finds keys in text, by their shapes, their names and their known values, and puts a mark in their place."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

from seamline import Agent

MARK = "[secret withheld]"
CONTEXT = 16_384
"""How far from a piece of text the evidence may be that it is a key: the length of the longest private key."""

_Span = tuple[int, int]

# Each begins with fixed text, which `re` finds fast.
_TOKENS = (
    r"sk-(?:proj|svcacct|admin|ant|or)-[\w-]{16,}", r"sk-[A-Za-z0-9]{20,}", r"sk_(?:live|test)_\w{16,}",
    r"rk_live_\w{16,}", r"whsec_[\w+/=]{24,}", r"gh[pousr]_[A-Za-z0-9]{30,}", r"github_pat_\w{30,}",
    r"A[KS]IA[A-Z0-9]{16}\b", r"AIza[\w-]{30,}", r"ya29\.[\w.-]{20,}", r"GOCSPX-[\w-]{20,}", r"xox[abeprs]-[\w-]{16,}",
    r"glpat-[\w-]{20,}", r"xapp-\d[\w-]{16,}", r"hf_[A-Za-z0-9]{30,}", r"gsk_[A-Za-z0-9]{30,}", r"xai-[A-Za-z0-9]{30,}",
    r"pplx-[A-Za-z0-9]{30,}", r"npm_[A-Za-z0-9]{30,}", r"pypi-AgE[\w-]{30,}", r"SG\.[\w-]{16,}\.[\w-]{16,}",
    r"shp(?:at|ss|ca)_[a-f0-9]{32}", r"do[por]_v1_[a-f0-9]{64}", r"hvs\.[\w-]{24,}", r"AGE-SECRET-KEY-1\w{40,}",
    r"eyJ[\w-]{8,2000}+\.eyJ[\w-]{8,}+\.[\w-]{16,}", r"hooks\.slack\.com/services/[\w/]{20,}",
)  # fmt: skip
_KEY_MARKER = r"-----(BEGIN|END) [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# A line of a PEM key has 64 characters, and one of OpenSSH's 70. It may have a prefix from `grep` or `diff`, and in
# source code it ends with an escaped line break.
_LINE_END = r"""(?:\r?$|\\n["'])"""
_KEY_LINE = r"""(?m)(?:^[-+]?|(?<=[ \t:"'])|(?<=\d-))([A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?)""" + _LINE_END
_URL_PASSWORD = r"://([^\s:/@]{0,200}+):([^\s/@]{1,200}+)@"
# For text in lower case. The name ends with one of these words, and its value follows.
_NAMED = (
    r"(?:key|secret|token|password|passwd|authorization)\\?[\"']?[ \t]*(?::[ \t]*str[ \t]*)?(?:=>|:=|[:=])[ \t]*"
    r"\\?[\"']?(?:bearer |basic |token )?([a-z0-9_.~+/=!@#%^*-]{12,4096}+)(?![(\[])"
)
_KINDS_OF_KEY = r"(?:api|access|secret|private|account|auth|master|signing|encryption|license|app)[_-]?\Z"
_STAND_IN = r"(?i)[$%{<\[*].*|pass|password|passwd|pwd|secret|x+|\.+"
_SECRET_VARIABLE = r"(?i)(?:^|[_-])(?:(?:API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|PAT|AUTHORIZATION)(?:_\d+)?\Z"


class Withholder:
    """Masks keys. Line breaks stay, so lines keep their numbers."""

    def __init__(self, known: Mapping[str, str], by_shape: bool = True, whole_keys: str = "") -> None:
        """`known` has the mark for each value that is known to be secret. Even pieces of `whole_keys` are masked."""
        self._known, self._by_shape, self._whole_keys = known, by_shape, whole_keys

    def __call__(self, text: str, start: int = 0, end: int | None = None) -> str:
        """`text[start:end]`, masked. The text around it shows what a cut would otherwise disguise."""
        end = len(text) if end is None else end
        pieces, done = [], start
        for first, last, mark in sorted(self._spans(text), key=lambda span: (span[0], -span[1])):
            if last > done and first < end:
                pieces += [text[done:first], mark + "\n" * text.count("\n", max(first, done), min(last, end))]
                done = last
        return "".join([*pieces, text[done:end]])

    def only_those_in(self, text: str) -> "Withholder":
        """One that masks the keys of this text, wherever they turn up, and nothing else."""
        found = {text[first:last]: mark for first, last, mark in self._spans(text)}
        return Withholder({value: mark for value, mark in found.items() if len(value) >= 4}, by_shape=False)

    def with_those_in(self, texts: Iterable[str]) -> "Withholder":
        """One that also knows the keys of these texts, and pieces of them, with no name or marker beside them."""
        found = {text[first:last] for text in texts for first, last, _ in self._spans(text)}
        known = {value: MARK for value in found if len(value) >= 12}
        return Withholder({**known, **self._known}, whole_keys="\n".join(known))

    def _spans(self, text: str) -> list[tuple[int, int, str]]:
        spans = [(*span, mark) for value, mark in self._known.items() for span in _occurrences(value, text)]
        if self._whole_keys:
            runs = re.finditer(r"[A-Za-z0-9+/]{12,}", text)
            spans += [(*run.span(), MARK) for run in runs if run[0] in self._whole_keys]
        if self._by_shape:
            for find in (_tokens, _private_keys, _stray_key_lines, _passwords, _named):
                spans += [(*span, MARK) for span in find(text)]
        return spans


def withhold_keys(text: str) -> str:
    """The text with a mark in place of each key of a known shape or name, or from the environment. It needs no run."""
    return Withholder(dict.fromkeys(own_secrets([]), MARK))(text)


def own_secrets(agents: list[Agent[Any]]) -> set[str]:
    """The keys that this process was given: in its environment, and in the options of these agents' plugins."""
    environment = dict(os.environ)
    values = {value for name, value in environment.items() if _is_secret_name(name)}
    values.update(_secret_options([list(agent.plugins.values()) for agent in agents]))
    # A word such as "postgres" or "not-needed" would be masked wherever it occurs, and hides nothing.
    found = {value for value in map(str.strip, values) if len(value) >= 8 and not re.fullmatch("[a-z_-]{,15}", value)}
    found = {value for value in found if not (os.path.isabs(value) and os.path.exists(value))}
    for name, value in environment.items():
        login = re.match(r"(?:\w+://)?([^:/]*):(.+)@", value) if name.lower().endswith("_proxy") else None
        if login and not login[2].startswith("//"):
            pair = f"{login[1]}:{login[2]}"
            found.update([pair, b64encode(os.fsencode(unquote(pair))).decode()])
            found.update(form for form in (login[2], unquote(login[2])) if len(form) >= 4)
    return found


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_VARIABLE, name))


def _secret_options(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value().removeprefix("Bearer ")
    elif isinstance(value, BaseModel):
        yield from _secret_options(list(vars(value).values()))
    elif isinstance(value, dict):  # in a table of headers or variables, every value has the secret type
        for name, item in value.items():
            if not isinstance(item, SecretStr) or _is_secret_name(str(name)):
                yield from _secret_options(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secret_options(item)


def _occurrences(value: str, text: str) -> Iterator[_Span]:
    at = text.find(value)
    while at >= 0:
        yield at, at + len(value)
        at = text.find(value, at + len(value))


@cache
def _token_patterns() -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.ASCII) for pattern in _TOKENS]


def _tokens(text: str) -> Iterator[_Span]:
    for pattern in _token_patterns():
        for match in pattern.finditer(text):
            before = text[max(0, match.start() - 2) : match.start()]
            if not before[-1:].isalnum() or not before.isascii() or before == "\\n":  # else it is inside a word
                yield match.span()


def _private_keys(text: str) -> Iterator[_Span]:
    """The base64 after a BEGIN line and before an END line. Either may be missing, and lines may have prefixes."""
    for marker in re.finditer(_KEY_MARKER, text):
        if marker[1] == "BEGIN":
            start = marker.end()
            body, closed, _ = text[start : start + CONTEXT].partition("-----")
        else:
            _, closed, body = text[max(0, marker.start() - CONTEXT) : marker.start()].rpartition("-----")
            start = marker.start() - len(body)
        # Code that only mentions the markers has other signs between them, and no run as long as a key's line.
        bare = closed and re.fullmatch(r"(?:[A-Za-z0-9+/=\s]|\\[rn])*+", body)
        shortest = 1 if bare else 40
        follows_long = False  # a key's last line is short, and is known by following another
        for run in re.finditer(r"(?<!\\)[A-Za-z0-9+/=]+", body):
            is_long = len(run[0]) >= shortest
            if is_long or follows_long:
                yield start + run.start(), start + run.end()
            follows_long = is_long and bool(closed)


def _stray_key_lines(text: str) -> Iterator[_Span]:
    """Lines that may be from the middle of a private key, as no marker says that they are of something public."""
    if not re.search(r"[A-Za-z0-9+/]{64}", text):  # much quicker than what follows
        return
    for match in re.finditer(_KEY_LINE, text):
        line, (start, end) = match[1], match.span(1)
        # Hexadecimal has one case, and a path or a long name seldom has digits among both.
        if not all(re.search(kind, line) for kind in ("[a-z][A-Z]", "[A-Z]{2}", "[0-9]")):
            continue
        opened = text[max(0, start - CONTEXT) : start].rpartition("-----")[0][-40:]
        closed = text[end : end + CONTEXT].partition("-----")[2]
        if "-----BEGIN " not in opened and not closed.startswith("END "):  # else `_private_keys` decides
            yield start, end


def _passwords(text: str) -> Iterator[_Span]:
    for match in re.finditer(_URL_PASSWORD, text):
        if match[1] != match[2] and not re.fullmatch(_STAND_IN, match[2]):
            yield match.span(2)


def _named(text: str) -> Iterator[_Span]:
    """Random-looking values that are given to names such as `api_key` and `refresh_token`."""
    lowered = text.replace("\u0130", "I").lower()  # the one letter whose lower case is longer, which would shift spans
    for match in re.finditer(_NAMED, lowered):
        if match[0].startswith("key") and not re.search(
            _KINDS_OF_KEY, lowered[max(0, match.start() - 12) : match.start()]
        ):
            continue
        for word in re.findall("[a-z0-9]{10,}", match[1]):
            if not word.isdigit() and len(re.findall("[0-9]", word)) >= 2 and re.search("[0-9][a-z]", word):
                yield match.span(1)
                break
