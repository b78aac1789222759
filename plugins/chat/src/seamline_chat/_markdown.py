"""Markdown that arrives in pieces. Each finished block is rendered once, so the work is linear in the text."""

import re
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from seamline.cli import printable

LONG_BLOCK = 4_000  # characters, after which code and lists are cut at the next line that allows it
LARGEST_BLOCK = 50_000  # a larger one is shown as it was written
PREVIEW = 2_000
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})")
_ITEM = re.compile(r"(?:[-*+]|\d{1,9}[.)]) ")
# With these rules on, tags, link definitions and images' addresses would vanish from the screen.
_PARSER = MarkdownIt("js-default", {"html": False}).disable(["reference", "image"])


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).removesuffix("\n")
        yield Padding(Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True), (0, 0, 0, 2))


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for part in super().__rich_console__(console, options):
            for column in part.columns if isinstance(part, Table) else ():
                column.overflow = "fold"
            yield part


class _Markdown(markdown.Markdown):
    elements: ClassVar[dict[str, type[markdown.MarkdownElement]]] = {
        **markdown.Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }


def rendered(text: str) -> RenderableType:
    text = printable(text)
    if len(text) > LARGEST_BLOCK:
        return Text(text)
    document = _Markdown("", hyperlinks=False)
    document.parsed = _PARSER.parse(text)
    return document


class Blocks:
    """Cuts a stream into blocks. With each comes whether it continues the one before, and so needs no gap."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial: list[str] = []
        self._size = 0
        self._fence = ""  # the line that opened the code we are in
        self._continues = False

    def feed(self, piece: str) -> list[tuple[str, bool]]:
        *ends, rest = piece.split("\n")
        finished = []
        for end in ends:
            line, self._partial = "".join([*self._partial, end]).removesuffix("\r"), []
            finished += self._add(line)
        self._partial.append(rest)
        return finished

    def close(self) -> list[tuple[str, bool]]:
        finished = [*self.feed("\n"), *self._cut(continues=False)]
        self._fence = ""
        return finished

    def preview(self) -> str:
        """The end of what is unfinished, of bounded size."""
        self._partial = ["".join(self._partial)]
        tail, size = [self._partial[0][-PREVIEW:]], len(self._partial[0])
        for line in reversed(self._lines):
            if size > PREVIEW:
                tail += [self._fence] if self._fence else []
                break
            tail.append(line[-PREVIEW:])
            size += len(line) + 20
        return "\n".join(reversed(tail))

    def _add(self, line: str) -> list[tuple[str, bool]]:
        finished, fence = [], _FENCE.match(line)
        if opener := _FENCE.match(self._fence):
            if (
                fence
                and fence[2].startswith(opener[2])
                and line.strip() == fence[2]
                and len(fence[1]) < len(opener[1]) + 4
            ):
                self._fence = ""
            elif self._size > LONG_BLOCK and not opener[1]:
                finished = self._cut(continues=True)
                self._lines = [self._fence]
        else:
            if line[:1].strip() and self._lines:
                if not self._lines[-1].strip():
                    finished = self._cut(continues=False)
                elif self._size > LONG_BLOCK and _ITEM.match(line):
                    finished = self._cut(continues=True)
            self._fence = line if fence else ""
        self._lines.append(line)
        self._size += len(line) + 1
        return finished

    def _cut(self, continues: bool) -> list[tuple[str, bool]]:
        block = "\n".join(self._lines) + "\n", self._continues
        self._lines, self._size, self._continues = [], 0, continues
        return [block] if block[0].strip() else []
