"""Reading and changing the text of a MEMORY.md. What a change does not concern stays as it was typed."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from pydantic import BaseModel, ConfigDict, ValidationError

from seamline import ConfigError
from seamline_memory._items import Item, Place, identify

FORMAT = 1
HEADER = f"<!-- seamline-memory format {FORMAT} -->"
OWN_HEADING = "Remembered"
_PLAIN_HEADINGS = {"memory", "memory.md", "notes", OWN_HEADING.lower()}
_VERSION = re.compile(r"<!--\s*seamline-memory\s+format\s+(\d{1,9})\s*-->", re.I)
_BULLET = re.compile(r"\s*(?:[-*+•–]|\d{1,9}[.)])(?:\s+|$)")
_HEADING = re.compile(r" {0,3}(#{1,6})(?:\s+(.*)|$)")
_RULE = re.compile(r"(?:-{3,}|\*{3,}|_{3,}|={3,})")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")


class _Details(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)
    kind: str = "fact"
    tags: tuple[str, ...] = ()
    source: str = ""
    created: datetime | None = None
    expires: datetime | None = None


@dataclass
class _Block:
    start: int
    end: int
    headings: tuple[str, ...]


class Document:
    """Each list item, paragraph and code block is a note, and the headings above it are among its tags."""

    def __init__(self, text: str, place: Place, where: str) -> None:
        self.text, self._place, self._where = text, place, where
        self._lines = text.removesuffix("\n").split("\n") if text else []
        if (found := _VERSION.search(text)) and int(found[1]) > FORMAT:
            raise ConfigError(
                f"{where} has format {found[1]}, and this version reads {FORMAT}. Upgrade seamline-memory."
            )
        self._headings: dict[int, str] = {}
        self._notes = [(block, item) for block in self._blocks() if (item := self._item(block))]

    @property
    def notes(self) -> list[Item]:
        """Those that have not expired, once each, in order."""
        return list({item.id: item for _, item in self._notes if not item.expired}.values())

    def changed(self, *, drop: Collection[str] = (), add: Collection[Item] = ()) -> Document:
        """Expired notes go too."""
        doomed = [block for block, item in self._notes if item.id in drop or item.expired]
        gone = {number for block in doomed for number in range(block.start, block.end)}
        lines: list[str] = []
        for number, line in enumerate(self._lines):
            if number not in gone:
                would_join = number - 1 in gone and line.strip() and not _BULLET.match(line)
                lines += ["", line] if would_join else [line]
        if add:
            lines += [] if _VERSION.search(self.text) else [HEADER]
            if self._tags():  # or the new note would take on the meaning of somebody's last heading
                lines += ["", f"# {OWN_HEADING}", ""]
            lines += map(_written, add)
        return Document("".join(f"{line}\n" for line in lines), self._place, self._where)

    def _tags(self) -> tuple[str, ...]:
        return tuple(title for title in self._headings.values() if title and title.lower() not in _PLAIN_HEADINGS)

    def _enter(self, level: int, title: str) -> None:
        self._headings = {above: text for above, text in self._headings.items() if above < level}
        self._headings[level] = " ".join(title.rstrip("# \t").split())

    def _blocks(self) -> Iterator[_Block]:
        lines, number = self._lines, 0
        if len(lines) > 2 and lines[0].strip() == "---" and re.match(r"[\w-]+:", lines[1]):
            number = self._closed(0, "---", "front matter")
        while number < len(lines):
            line, end = lines[number], number + 1
            below = lines[end].strip() if end < len(lines) else ""
            if heading := _HEADING.match(line):
                self._enter(len(heading[1]), heading[2] or "")
            elif line.lstrip().startswith("<!--") and "-->" not in line:
                end = self._closed(number, "-->", "comment")
            elif fence := _FENCE.match(line):
                yield _Block(number, end := self._closed(number, fence[1], "code block"), self._tags())
            elif _is_blank(line):
                pass
            elif re.fullmatch("={3,}|-{3,}", below) and not _BULLET.match(line):
                self._enter(1 if below[0] == "=" else 2, line)
            else:
                yield _Block(number, end := self._end_of_note(number), self._tags())
            number = end

    def _closed(self, start: int, mark: str, what: str) -> int:
        for number in range(start + 1, len(self._lines)):
            if mark in self._lines[number]:
                return number + 1
        raise ConfigError(f"{self._where}, line {start + 1}: this {what} never ends. Close it with {mark}")

    def _end_of_note(self, start: int) -> int:
        """A list item takes in what is indented under it, and any note takes in the plain lines that follow it."""
        first, end = self._lines[start], start + 1
        is_item, depth = bool(_BULLET.match(first)), _indent(first)
        for number in range(start + 1, len(self._lines)):
            line = self._lines[number]
            if not line.strip():
                continue
            nested = is_item and _indent(line) >= depth + 2
            begins = _is_blank(line) or any(start.match(line) for start in (_BULLET, _HEADING, _FENCE))
            follows = number == end and not begins and not line.lstrip().startswith("<!--")
            if not nested and (not follows or self._lines[end - 1].rstrip().endswith("-->")):
                break
            end = number + 1
        return end

    def _item(self, block: _Block) -> Item | None:
        lines = self._lines[block.start : block.end]
        bullet = _BULLET.match(lines[0])
        margin = min((_indent(line) for line in lines[1:] if line.strip()), default=0)
        rest = [line.expandtabs(4)[margin:].rstrip() for line in lines[1:]]
        text, details = "\n".join([lines[0][bullet.end() if bullet else 0 :].rstrip(), *rest]), _Details()
        if not _FENCE.match(lines[0]):
            text, comments = _without_comments(text)
            for comment in comments:
                details = self._details(comment, block.start) if comment.startswith("{") else details
        if not (text := text.replace("&lt;!--", "<!--").strip()):
            return None
        tags = tuple(dict.fromkeys(block.headings + details.tags))
        created, expires = _in_utc(details.created), _in_utc(details.expires)
        place = self._place
        return Item(
            identify(place, text), text, place.scope, details.kind, tags, details.source, created, expires, True
        )

    def _details(self, comment: str, number: int) -> _Details:
        try:
            return _Details.model_validate_json(comment)
        except ValidationError as error:
            first = error.errors()[0]
            problem = ": ".join([*map(str, first["loc"]), first["msg"]])
            raise ConfigError(
                f"{self._where}, line {number + 1}: the note's comment cannot be read ({problem}). "
                'Remove it, or write it like <!-- {"tags": ["work"], "expires": "2040-01-31"} -->'
            ) from None


parse = lru_cache(maxsize=32)(Document)  # the notes are read at every turn and search, and seldom change


def _without_comments(text: str) -> tuple[str, list[str]]:
    kept, comments, position = [], [], 0
    while (start := text.find("<!--", position)) >= 0 and (end := text.find("-->", start + 4)) >= 0:
        kept.append(text[position:start].rstrip(" "))
        comments.append(text[start + 4 : end].strip())
        position = end + 3
    return "".join([*kept, text[position:]]), comments


def _is_blank(line: str) -> bool:
    return not _without_comments(line)[0].strip() or bool(_RULE.fullmatch("".join(line.split())))


def _indent(line: str) -> int:
    return len(wide := line.expandtabs(4)) - len(wide.lstrip())


def _in_utc(moment: datetime | None) -> datetime | None:
    return moment and (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))


def _written(item: Item) -> str:
    details = _Details(kind=item.kind, tags=item.tags, source=item.source, created=item.created, expires=item.expires)
    comment = json.dumps(details.model_dump(mode="json", exclude_defaults=True), ensure_ascii=False)
    comment = comment.replace("<", "\\u003c").replace(">", "\\u003e")
    text = item.text.replace("<!--", "&lt;!--").replace("\n", "\n  ")
    return f"- {text} <!-- {comment} -->"
