"""A memory, the place where it belongs, and the limits on both."""

from __future__ import annotations

import hashlib
import json
import re
import textwrap
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from seamline import ConfigError

Scope = Literal["user", "project", "agent"]
Expiry = datetime | timedelta | None
MAX_TEXT, MAX_LABEL, MAX_TAGS = 4_000, 250, 20


@dataclass(frozen=True)
class Place:
    """One scope of one tenant. `name` is the project's or the agent's, and empty for the scope "user".

    Each `user` has places of their own. Their names start with "user:NAME/", so a store may go by the name alone.
    """

    tenant: str
    scope: Scope
    name: str = ""
    user: str = ""


@dataclass(frozen=True)
class Item:
    """A memory. One that is `pinned` is a note: it stands in MEMORY.md and in the prompt. Times are in UTC."""

    id: str
    text: str
    scope: Scope
    kind: str = "fact"
    tags: tuple[str, ...] = ()
    source: str = ""
    created: datetime | None = None
    expires: datetime | None = None
    pinned: bool = False
    superseded_by: str | None = None

    @property
    def expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.now(UTC)


@dataclass(frozen=True)
class Filter:
    """All that is given must hold. Superseded and expired memories pass only with `history`."""

    id: str | None = None
    kind: str | None = None
    tag: str | None = None
    source: str | None = None
    pinned: bool | None = None
    superseded_by: str | None = None
    history: bool = False


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def identify(place: Place, text: str) -> str:
    """An id follows from the text, so a note typed by hand has one, and a repeated write adds nothing."""
    return digest(place.scope, place.name, unicodedata.normalize("NFC", " ".join(text.split())))


def storable(text: str) -> str:
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)


def one_line(text: str, what: str, limit: int) -> str:
    if len(text) > limit:
        raise ConfigError(f"{what} has {len(text):,} characters, and the limit is {limit:,}. Shorten or split it.")
    if not (line := " ".join(storable(text).split())):
        raise ConfigError(f"{what} is empty. Give some text.")
    return line


def as_written(text: str, what: str, limit: int) -> str:
    """With its line breaks, as MEMORY.md will give it back."""
    one_line(text, what, limit)
    first, *rest = [line.rstrip() for line in storable(text).strip().expandtabs(4).splitlines()]
    below = textwrap.dedent("\n".join(rest))
    return (f"{first}\n{below}" if rest else first).replace("&lt;!--", "<!--")


def checked_tags(tags: Iterable[str]) -> tuple[str, ...]:
    given = [tags] if isinstance(tags, str) else list(tags)
    if len(given) > MAX_TAGS:
        raise ConfigError(f"A memory takes at most {MAX_TAGS} tags, not {len(given)}. Keep those that matter.")
    return tuple(dict.fromkeys(one_line(tag, "A tag", MAX_LABEL) for tag in given))


def new_item(
    place: Place,
    text: str,
    kind: str,
    tags: tuple[str, ...],
    source: str,
    expires: Expiry,
    pinned: bool,
    apart: str | None = None,
) -> Item:
    text = (as_written if pinned else one_line)(text, "The memory", MAX_TEXT)
    now = datetime.now(UTC)
    try:
        expires = now + expires if isinstance(expires, timedelta) else expires and expires.astimezone(UTC)
    except OverflowError:
        raise ConfigError("The expiry is too far off. Leave it out to keep the memory forever.") from None
    if expires and expires <= now:
        raise ConfigError(f"The expiry, {expires:%Y-%m-%d %H:%M} UTC, has passed. Give a later one, or none.")
    kind, source = one_line(kind, "The kind", MAX_LABEL), source and one_line(source, "The source", MAX_LABEL)
    id = identify(place, text if apart is None else f"{apart}\0{text}")
    return Item(id, text, place.scope, kind, tags, source, now.replace(microsecond=0), expires, pinned)


def line_of(item: Item, *, dated: bool = False) -> str:
    """A memory as the model and the terminal see it. Its further lines are indented, so none passes for another."""
    labels = [item.scope, *([item.kind] if item.kind != "fact" else []), *item.tags]
    labels += [f"{item.created:%Y-%m-%d}"] if dated and item.created else []
    labels += [f"until {item.expires:%Y-%m-%d}"] if item.expires else []
    labels += [f"superseded by {item.superseded_by}"] if item.superseded_by else []
    return f"- [{item.id}] ({', '.join(labels)}) " + "\n  ".join(item.text.splitlines())
