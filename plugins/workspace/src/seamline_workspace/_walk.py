"""The folders below a place, nearest first, without what git would ignore. No link is followed."""

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from seamline_workspace._globs import Globs
from seamline_workspace._report import Report
from seamline_workspace._root import Place, Root

MAX_DEPTH = 100
MAX_IGNORE_BYTES = 1_000_000
_REPOSITORIES = frozenset({".git", ".hg", ".jj", ".svn"})
_WILDCARD = re.compile(r"[*?\[{]")

_Parts = tuple[str, ...]
_Rules = tuple[tuple[int, Globs], ...]
"""Ignore files, the deepest first, each with the length of its folder's prefix."""


@dataclass
class Folder:
    """What was chosen from one folder. `descriptor` is open until the walk moves on."""

    descriptor: int
    prefix: str
    files: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)


def is_one_file(place: Place) -> bool:
    return os.path.lexists(place.target) and not os.path.isdir(place.target)


def walk(root: Root, place: Place, report: Report) -> Iterator[Folder]:
    """`place` is a folder, or ends in a glob. The folder that it names is entered even if it is ignored."""
    start, glob = _split_glob(root, place)
    rules = _with_rules(root, (".git", "info", "exclude"), 0, (), report)
    for depth in range(len(start)):
        rules = _with_rules(root, (*start[:depth], ".gitignore"), len(_prefix(start[:depth])), rules, report)
    queue, skipped = deque([(start, rules)]), len(_prefix(start))
    while queue and not report.over():
        parts, rules = queue.popleft()
        prefix = _prefix(parts)
        try:
            with root.folder(parts) as descriptor:
                with os.scandir(descriptor) as entries:
                    kinds = {entry.name: _kind(entry) for entry in entries}
                if ".gitignore" in kinds:
                    rules = _with_rules(root, (*parts, ".gitignore"), len(prefix), rules, report)
                folder = Folder(descriptor, prefix)
                chosen = {"file": folder.files, "link": folder.links, "folder": folder.folders}
                for name in sorted(kinds.keys() - _REPOSITORIES):
                    kind = kinds[name]
                    path = f"{prefix}{name}/" if kind == "folder" else prefix + name
                    if kind is None or (rules and _ignored(rules, path)):
                        continue
                    if glob is None or glob.match(path[skipped:]):
                        chosen[kind].append(name)
                    if kind == "folder" and len(parts) - len(start) >= MAX_DEPTH:
                        report.skip(f"Not entered, being over {MAX_DEPTH} folders deep", path)
                    elif kind == "folder":
                        queue.append(((*parts, name), rules))
                yield folder
        except OSError:
            if parts == start:
                raise
            report.skip("Could not be read", prefix)


def _kind(entry: os.DirEntry[str]) -> str | None:
    if entry.is_symlink():
        return "link"
    return "file" if entry.is_file() else "folder" if entry.is_dir() else None


def _prefix(parts: _Parts) -> str:
    return "/".join((*parts, ""))


def _split_glob(root: Root, place: Place) -> tuple[_Parts, Globs | None]:
    """A name that exists is taken as it is, so `app/[id]/*.ts` means what it seems to."""
    parts = root.parts(place.target)
    for index, part in enumerate(parts):
        if _WILDCARD.search(part) and not os.path.lexists(root.path.joinpath(*parts[: index + 1])):
            try:
                return parts[:index], Globs.of("/".join(parts[index:]))
            except ValueError as error:
                raise OSError(0, "the glob is too complex") from error
    return parts, None


def _with_rules(root: Root, parts: _Parts, offset: int, rules: _Rules, report: Report) -> _Rules:
    try:
        with root.file(parts) as descriptor:
            if (size := os.fstat(descriptor).st_size) > MAX_IGNORE_BYTES:
                raise ValueError("too large")
            return ((offset, Globs.from_ignore_file(os.read(descriptor, size))), *rules)
    except (FileNotFoundError, NotADirectoryError):
        return rules
    except (OSError, ValueError):
        report.skip("Ignore rules not applied, being unreadable or too large", "/".join(parts))
        return rules


def _ignored(rules: _Rules, path: str) -> bool:
    for offset, globs in rules:
        if (outcome := globs.match(path[offset:])) is not None:
            return outcome
    return False
