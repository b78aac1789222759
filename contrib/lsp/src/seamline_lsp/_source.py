"""A file's text, and places in it found by name, in the protocol's lines and UTF-16 columns."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote_to_bytes, urlsplit

import webencodings

from seamline import ToolError
from seamline_workspace import Files

MAX_FILE_BYTES = 5_000_000
_MAX_TRIES = 10
_BREAK = re.compile(r"\r\n|\r|\n")  # str.splitlines knows more than the protocol does
_LAST_WORD = re.compile(r"(?<!\w)(\w+)(\([^()]*\)?)?\W*$")  # a call's arguments aside


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    text: str

    @classmethod
    def read(cls, files: Files, path: str | Path) -> Self:
        target = files.locate(path)
        data, name = files.read(path, MAX_FILE_BYTES), files.name(target)
        text = webencodings.decode(data, "utf-8", "replace")[0]
        if "\0" in text:
            raise ToolError(f"'{name}' is binary, so a language server cannot use it. Use read_file.")
        return cls(target, name, text)

    @cached_property
    def lines(self) -> list[str]:
        return _BREAK.split(self.text)

    def line(self, row: int) -> str:
        return self.lines[row].strip() if 0 <= row < len(self.lines) else ""

    def at(self, row: int, column: int) -> dict[str, Any]:
        """The parameters of a request about this character."""
        units = len(self.lines[row][:column].encode("utf-16-le", "surrogatepass")) // 2
        return {"textDocument": {"uri": self.path.as_uri()}, "position": {"line": row, "character": units}}

    def find(self, symbol: str, line: int) -> list[tuple[int, int]]:
        """Where the last name in `symbol` starts: on the line, else on those nearest to it. With 0, from the top."""
        symbol = _one_line(symbol, "symbol").strip()
        word = _LAST_WORD.search(symbol)
        pattern = re.compile(_whole(symbol) + (r"(?!\w)" if re.match(r"\w", symbol[-1]) else ""))
        found: list[tuple[int, int]] = []
        for row in sorted(range(len(self.lines)), key=lambda row: abs(row + 1 - line)):
            hits = islice(pattern.finditer(self.lines[row]), _MAX_TRIES)
            found += [(row, hit.start() + (word.start() if word else 0)) for hit in hits]
            if len(found) >= _MAX_TRIES or (found and row + 1 == line):
                break
        if not found:
            raise ToolError(f"{symbol!r} does not occur in '{self.name}'. Use search_files to find a file that has it.")
        return found[:_MAX_TRIES]

    def typing(self, text: str, line: int) -> tuple["Source", int, int]:
        """The place where `text` ends on the line. If it is not there, a draft that has it on a new line below."""
        text, lines = _one_line(text, "text").lstrip(), self.lines
        if not 0 <= line <= len(lines):
            raise ToolError(f"'{self.name}' has no line {line}. Give a line of the file, or 0 for its end.")
        if line and (hit := re.search(_whole(text), lines[line - 1])):
            return self, line - 1, hit.end()
        row, indent = line or len(lines), ""
        if line:
            above = next((other for other in reversed(lines[:row]) if other.strip()), "")
            below = next((other for other in lines[row:] if other.strip()), "")
            indent = max((other[: len(other) - len(other.lstrip())] for other in (above, below)), key=len)
        draft = "\n".join([*lines[:row], indent + text, *lines[row:]])
        return Source(self.path, self.name, draft), row, len(indent + text)


def path_of(uri: str) -> Path | None:
    parts = urlsplit(uri)
    if parts.scheme != "file" or parts.netloc not in ("", "localhost"):
        return None
    return Path(os.fsdecode(unquote_to_bytes(parts.path)))


def _whole(text: str) -> str:
    return (r"(?<!\w)" if re.match(r"\w", text) else "") + re.escape(text)


def _one_line(text: str, parameter: str) -> str:
    if not text.strip() or len(text) > 500 or _BREAK.search(text):
        raise ToolError(f"{parameter} must be a piece of one line, of 1 to 500 characters.")
    return text
