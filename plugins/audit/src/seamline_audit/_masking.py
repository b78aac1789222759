"""Hiding secrets in what leaves the process: known values, telling names and familiar shapes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, SecretStr

from seamline import Run

MASK = "[masked]"
_MIN_OPTION, _MIN_VARIABLE = 6, 8
_WORDS = (
    r"(?:(?:api|access|secret|private|signing)[-_]?keys?|token|secrets?|passwords?|passwd|passphrase"
    r"|authorization|cookies?|credentials?)"
)
_NAME = re.compile(rf"(?i:{_WORDS})$|_KEY$")
# Searching for these in lower case is much quicker than trying the shapes, each of which has one of them.
_HINTS = re.compile(
    r"key|token|secret|pass|authoriz|cookie|credential|bearer|://|sk[-_]|rk_|gh._|_pat_|xox|a[ks]ia|eyj|aiza"
)
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]{0,30}PRIVATE KEY-----|\Z)"
    r"|(?<![\w-])(?:sk-|[sr]k_(?:live|test)_|gh[opsur]_|github_pat_|xox[abprs]-|AIza)[\w-]{16,}"
    r"|\bA[KS]IA[A-Z0-9]{16}\b"
    r"|(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"
    r"|(?P<url>://[^/:@\s]{0,200}:)[^/@\s]{1,200}(?=@)"
    r"|(?P<bearer>\b[Bb]earer )[\w.~+/=-]{16,}"
    rf"|(?P<name>(?:(?i:{_WORDS})|_KEY)[\"']?[ ]{{0,3}}[=:][ ]{{0,3}}[\"']?(?:Basic |Bearer |token )?)"
    r"(?!__secret_|\[masked)[\w.~+/=!@#%^*-]{6,}"
)


class Masker:
    """Masks first and shortens afterwards, so that no cut leaves a part of a secret."""

    def __init__(self, values: Iterable[str], max_chars: int) -> None:
        spellings = {spelling for value in values for spelling in (value, quote(value, safe="", errors="replace"))}
        self._values, self._max_chars = sorted(spellings, key=len, reverse=True), max_chars

    @staticmethod
    def of(run: Run, max_chars: int) -> Masker:
        """Knows the secret options of the run's plugins and its ancestors', and the environment's secrets."""
        names = filter(_is_secret_name, os.environ)
        values = [value for name in names if len(value := os.environ.get(name, "").strip()) >= _MIN_VARIABLE]
        member: Run | None = run
        while member:
            values += [value for value in _secrets(member.agent.plugins) if len(value) >= _MIN_OPTION]
            member = member.parent
        return Masker(values, max_chars)

    def text(self, text: str) -> str:
        if len(text) < _MIN_OPTION and text.isascii():
            return text
        for value in self._values:
            if value in text:
                text = text.replace(value, MASK)
        if _HINTS.search(text.lower()):
            text = _SHAPES.sub(lambda match: (match["url"] or match["bearer"] or match["name"] or "") + MASK, text)
        if len(text) > self._max_chars:
            text = f"{text[: self._max_chars]}[{len(text) - self._max_chars} more characters]"
        return text if text.isascii() else text.encode(errors="replace").decode()

    def json(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {
                self.text(name): MASK if _is_secret_name(name) and _may_be_secret(item) else self.json(item)
                for name, item in value.items()
            }
        return [self.json(item) for item in value] if isinstance(value, list | tuple) else value


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    return bool(_NAME.search(name))


def _may_be_secret(value: Any) -> bool:
    """A placeholder of the plugin `secrets` stays, since it says which secret was used."""
    if isinstance(value, str):
        return not re.fullmatch(r"(Bearer )?__secret_[\w-]+__", value)
    return value is not None and not isinstance(value, bool)


def _secrets(value: Any, name: str = "", depth: int = 0) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value().strip()
    elif isinstance(value, str):
        if _is_secret_name(name):
            yield value
    elif depth < 8 and isinstance(value, BaseModel | Mapping):
        for key, item in (vars(value) if isinstance(value, BaseModel) else value).items():
            yield from _secrets(item, str(key), depth + 1)
    elif depth < 8 and isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(item, name, depth + 1)
