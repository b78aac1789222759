"""The folders below a place, nearest first, without what git would ignore. No link is followed."""

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from seamline_workspace._globs import Globs, alternatives
from seamline_workspace._ignoring import Ignoring
from seamline_workspace._report import Report
from seamline_workspace._root import Place, Root

MAX_DEPTH = 100
LINKS = "Links, which are followed only if the path names them"
_REPOSITORIES = frozenset({".git", ".hg", ".jj", ".svn"})
_WILDCARD = re.compile(r"[*?\[{]")

_Parts = tuple[str, ...]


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
    """`place` is a folder, or ends in a glob. A file or folder that it names is not left out for being ignored."""
    start, pattern = _split_glob(root, place)
    try:
        glob = Globs.of(pattern) if pattern else None
        named = {part for each in alternatives(pattern) for part in each.split("/")}
    except ValueError as error:
        raise OSError(0, "the glob is too complex") from error
    base, skipped = os.path.join(root.path, ""), len(_prefix(start))
    # A folder waits with its parent's rules, or with None if it is to get its own.
    queue: deque[tuple[_Parts, Ignoring | None]] = deque([(start, None)])
    while queue and not report.over():
        parts, rules = queue.popleft()
        prefix = _prefix(parts)
        try:
            with root.folder(parts) as descriptor:
                with os.scandir(descriptor) as entries:
                    kinds = {entry.name: _kind(entry) for entry in entries}
                if rules is None or ".git" in kinds:
                    rules = Ignoring.at(root.path / prefix, root, report)
                elif ".gitignore" in kinds:
                    rules = rules.entering(root.path / prefix, root, report)
                folder = Folder(descriptor, prefix)
                chosen = {"file": folder.files, "link": folder.links, "folder": folder.folders}
                for name in sorted(kinds.keys() - _REPOSITORIES):
                    kind = kinds[name]
                    if kind is None:
                        continue
                    path = f"{prefix}{name}/" if kind == "folder" else prefix + name
                    wanted = glob is None or glob.match(path[skipped:])
                    ignored = rules.ignores(base + path)
                    if ignored and name not in named:
                        if wanted or kind == "folder":
                            report.pass_over("Ignored by git, so passed over unless the path names them", path)
                        continue
                    if wanted:
                        chosen[kind].append(name)
                    if kind == "folder" and len(parts) - len(start) >= MAX_DEPTH:
                        report.skip(f"Not entered, being over {MAX_DEPTH} folders deep", path)
                    elif kind == "folder":
                        queue.append(((*parts, name), Ignoring() if ignored else rules))
                    elif kind == "link" and os.path.isdir(base + path):
                        report.pass_over(LINKS, path)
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


def _split_glob(root: Root, place: Place) -> tuple[_Parts, str]:
    """The folder, and any glob below it. A name that exists is taken as it is, as in `app/[id]/*.ts`."""
    parts = root.parts(place.target)
    for index, part in enumerate(parts):
        if _WILDCARD.search(part) and not os.path.lexists(root.path.joinpath(*parts[: index + 1])):
            return parts[:index], "/".join(parts[index:])
    return parts, ""
