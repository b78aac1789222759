"""The lines that match a pattern. RE2 does the matching, so the time taken grows only with the text."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from seamline import ToolError
from seamline_workspace._globs import Globs
from seamline_workspace._report import Report
from seamline_workspace._root import READ, Place, Root
from seamline_workspace._secrets import is_secret
from seamline_workspace._text import CHUNK, is_binary, pieces_of
from seamline_workspace._walk import LINKS, is_one_file, walk
from seamline_workspace._withholding import CONTEXT, Withholder

MAX_MATCHES = 200
MAX_CONTEXT = 50
MAX_PATTERN = 2000
MAX_PROGRAM = 10_000
MAX_FILE_BYTES = 50_000_000
_EXCERPT = 300
_OVERLAP = 4096
_NOT_KEYWORDS = " One line must hold the whole pattern, so search again for a single word."
_TOO_COMPLEX = "The pattern is too complex. Use smaller repeat counts, or fewer alternatives."

_Find = Callable[[bytes, int], int]
"""The offset of the first match in a text at or after an offset, or -1."""


@dataclass(frozen=True)
class Query:
    """What to find, in which files, and how many lines to show around it."""

    pattern: str
    glob: str = ""
    context: int = 0


def search(
    root: Root, place: Place, query: Query, closed: Callable[[Path, list[str]], set[str]], withhold: Withholder
) -> str:
    """`closed` picks those of a folder's files that must not be opened."""
    report = Report(MAX_MATCHES, "matches", root.label)
    if not 0 <= query.context <= MAX_CONTEXT:
        raise ToolError(f"context is {query.context}. Give between 0 and {MAX_CONTEXT} lines, or use read_file.")
    search_file = partial(_search_file, _compile(query.pattern, report), query.context, report, withhold)
    is_wanted = _file_filter(query.glob, "".join(f"{part}/" for part in root.parts(place.target)))
    no_matches = "No matches." + (_NOT_KEYWORDS if len(query.pattern.split()) > 1 else "")
    if is_one_file(place):
        if is_secret(place) or closed(place.target.parent, [place.target.name]):
            raise ToolError(f"{place} may hold secrets, so it is never searched. read_file asks for permission.")
        with root.file(parts := root.parts(place.target)) as descriptor:
            if not search_file(descriptor, "/".join(parts), None):
                raise ToolError(f"{place} is a binary file. Only text can be searched.")
        return report.render(no_matches)
    for folder in walk(root, place, report):
        secrets = closed(root.path / folder.prefix, folder.files)
        for name in folder.links:
            report.pass_over(LINKS, folder.prefix + name)
        for name in folder.files:
            if report.over():
                break
            if not is_wanted(folder.prefix + name):
                report.pass_over("Left out by the glob", folder.prefix + name)
                continue
            if name in secrets:
                report.skip("Not searched, as they may hold secrets", folder.prefix + name)
                continue
            try:
                descriptor = os.open(name, READ, dir_fd=folder.descriptor)
                try:
                    if not search_file(descriptor, folder.prefix + name, MAX_FILE_BYTES):
                        report.pass_over("Binary, so not searched", folder.prefix + name)
                finally:
                    os.close(descriptor)
            except OSError:
                report.skip("Could not be read", folder.prefix + name)
    return report.render(no_matches)


def _file_filter(glob: str, start: str) -> Callable[[str], bool]:
    """A glob with a slash may start at the root, or at the folder that is searched."""
    if not glob:
        return lambda path: True
    is_negated = glob.startswith("!")
    try:
        globs = Globs.of(glob.removeprefix("!").removeprefix("./"))
    except ValueError as error:
        raise ToolError("The glob is too complex. Give fewer alternatives.") from error
    return lambda path: bool(globs.match(path) or globs.match(path.removeprefix(start))) != is_negated


def _compile(pattern: str, report: Report) -> _Find:
    if not 0 < len(pattern) <= MAX_PATTERN:
        raise ToolError(f"The pattern has {len(pattern)} characters. Give between 1 and {MAX_PATTERN}.")
    if "\n" in pattern:
        raise ToolError("The pattern has a line break, but lines are searched one at a time. Give one line.")
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.never_nl, options.never_capture, options.log_errors = True, True, False
    source = pattern.encode(errors="replace")
    try:
        regex = re2.compile(b"(?m)" + source, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").partition(":")[0]
        if "too large" in reason:
            raise ToolError(_TOO_COMPLEX) from error
        report.notes.append(f"Searched as plain text, since it is not an RE2 regular expression: {reason}.")
        regex = re2.compile(re2.escape(source), options)
    if regex.programsize > MAX_PROGRAM:
        raise ToolError(_TOO_COMPLEX)

    def find(text: bytes, offset: int) -> int:
        match = regex.search(text, offset)
        return -1 if match is None else int(match.start())

    return find


def _search_file(
    find: _Find, context: int, report: Report, withhold: Withholder, descriptor: int, path: str, limit: int | None
) -> bool:
    """Report the file's matching lines. False if it is binary."""
    head = os.read(descriptor, CHUNK)
    if is_binary(head):
        return False
    if len(head) < CHUNK:
        if head.isascii() and b"\r" not in head and find(head, 0) < 0:
            return True  # most files end here
    elif limit is not None and os.fstat(descriptor).st_size > limit:
        report.skip(f"Over {limit // 10**6} MB, so searched only when given as the path", path)
        return True
    matches = _matches(find, report, withhold, _blocks(piece.encode() for piece in pieces_of(descriptor, head)))
    if not context:
        for line, text in matches:
            report.add(path, f":{line}:{text}")
        return True
    found = dict(islice(matches, MAX_MATCHES + 1))
    wanted = {near for line in found for near in range(max(1, line - context), line + context + 1)}
    os.lseek(descriptor, len(head), os.SEEK_SET)
    blocks = _blocks(piece.encode() for piece in pieces_of(descriptor, head))
    for line, text in _lines_numbered(wanted, withhold, blocks):
        if line in found:
            report.add(path, f":{line}:{found[line]}")
        else:
            report.add(path, f"-{line}-{_excerpt(text, 0)}", counts=False)
    return True


def _lines_numbered(wanted: set[int], withhold: Withholder, blocks: Iterator[bytes]) -> Iterator[tuple[int, str]]:
    """The lines that have these numbers, in order. Each leaves `wanted` as it is given."""
    first, before = 1, b""
    for block in filter(None, blocks):
        if not wanted:
            return
        count = block.count(b"\n") + (not block.endswith(b"\n"))
        here = sorted(wanted.intersection(range(first, first + count)))
        if here:
            shown = _masked_lines(before, block, withhold)
            yield from ((line, shown[line - first]) for line in here)
            wanted.difference_update(here)
        first += block.count(b"\n")
        before = block[-CONTEXT:]


def _masked_lines(before: bytes, block: bytes, withhold: Withholder) -> list[str]:
    """The block is masked as a whole, since one line of a private key does not show what it is."""
    lead = before.decode(errors="replace")
    return withhold(lead + block.decode(errors="replace"), len(lead)).split("\n")


def _matches(find: _Find, report: Report, withhold: Withholder, blocks: Iterator[bytes]) -> Iterator[tuple[int, str]]:
    """The number of each matching line, and what to show of it."""
    line, reported, before = 1, 0, b""
    for block in blocks:
        offset, first_line, shown = 0, line, list[str]()
        while offset < len(block):
            if report.over():
                return
            found = find(block, offset)
            if found < 0 or (found == len(block) and block.endswith(b"\n")):
                break
            begin = block.rfind(b"\n", 0, found) + 1
            end = len(block) if (end := block.find(b"\n", found)) < 0 else end
            line += block.count(b"\n", offset, begin)
            if line > reported:
                shown = shown or _masked_lines(before, block, withhold)
                column = len(block[begin:found].decode(errors="replace"))
                yield line, _excerpt(shown[line - first_line], column)
            reported, line, offset = line, line + (end < len(block)), end + 1
        line += block.count(b"\n", offset)
        before = block[-CONTEXT:] or before


def _blocks(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Runs of whole lines, with LF endings. A line that outgrows a chunk comes in parts that overlap."""
    rest = b""
    for piece in pieces:
        data = rest + piece
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n")
        whole = data.rfind(b"\n") + 1
        rest = data[whole:]
        yield data[:whole]
        if len(rest) > CHUNK:
            yield rest
            rest = rest[-_OVERLAP:]
    yield rest


def _excerpt(text: str, column: int) -> str:
    if len(text) <= _EXCERPT:
        return text
    begin = max(0, min(column, len(text)) - _EXCERPT // 3)
    return "…" * (begin > 0) + text[begin : begin + _EXCERPT] + "…" * (begin + _EXCERPT < len(text))
