"""Walks the folders that a command sees, to find what is hidden, what is protected, and every git repository."""

import os
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Protocol

from seamline_sandbox._paths import resolved, within, within_any
from seamline_workspace import secrets_among

SET_ASIDE = re.compile(r"\.held-[0-9a-f]{6}$")
_ANY_NAME = "any file"  # a rule that covers this name covers the whole folder
_SETTLED_NS = 2 * 10**9  # file times are coarse, so a folder changed just now may change again unnoticed
MAX_PATH = 3000  # of the 4,096 bytes that a path may have, which leaves room for the names in it
_HOLD_GIT_DIRS = frozenset({"modules", "worktrees"})
_GIT_FOLDERS = _HOLD_GIT_DIRS | {
    "hooks",
    "info",
    "logs",
    "objects",
    "rebase-apply",
    "rebase-merge",
    "refs",
    "sequencer",
}


class Rules(Protocol):
    """The part of the workspace's `Files` that goes by names."""

    def unreadable(self, folder: Path, names: list[str]) -> set[str]: ...
    def unwritable(self, folder: Path, names: list[str]) -> set[str]: ...


class Zone(NamedTuple):
    """What is looked for in a folder."""

    secrets: bool = True
    """Files that are named like secrets."""
    protected: bool = True
    """What the workspace does not let the model change unasked."""
    in_git: bool = False
    """The folder belongs to a git directory."""
    holds_git_dirs: bool = False
    """It is under `modules` or `worktrees`, where git takes over even an incomplete git directory."""
    in_hidden: bool = False
    """It is hidden whole, so nothing more needs hiding in it."""


DOT_GIT = Zone(secrets=False, protected=False, in_git=True)


@dataclass
class _Listing:
    """One folder's entries, and what the rules say about them."""

    names: set[str] = field(default_factory=set)
    """That of a folder ends with a slash."""
    links: list[str] = field(default_factory=list)
    folders: dict[str, Zone] = field(default_factory=dict)
    """Those to walk next."""
    hidden: list[Path] = field(default_factory=list)
    protected: list[Path] = field(default_factory=list)
    is_git_dir: bool = False
    is_work_tree: bool = False


@dataclass
class Survey:
    """What one walk found."""

    hidden: set[Path] = field(default_factory=set)
    protected: set[Path] = field(default_factory=set)
    protected_links: set[Path] = field(default_factory=set)
    git_dirs: list[Path] = field(default_factory=list)
    work_trees: list[Path] = field(default_factory=list)
    """The folders that have a `.git`, of any kind."""
    git_links: set[Path] = field(default_factory=set)
    """The links in git directories."""
    closed: set[Path] = field(default_factory=set)
    """The folders that cannot be listed or entered, or are too deep."""
    listings: dict[str, _Listing] = field(default_factory=dict)

    def has(self, path: Path) -> bool:
        """Whether the walk met this entry: as a folder, if that is what it is now."""
        if os.path.isdir(path):
            return str(path) in self.listings
        listing = self.listings.get(str(path.parent))
        return listing is not None and path.name in listing.names and path.name not in listing.links

    def has_link(self, path: Path) -> bool:
        listing = self.listings.get(str(path.parent))
        return listing is not None and path.name in listing.links


class Tree:
    """Lists and judges a folder again only when it has changed."""

    def __init__(self, root: Path, reveal: Sequence[str] = ()) -> None:
        self._root, self._reveal = root, reveal
        self._known: dict[tuple[str, Zone], tuple[tuple[int, int], list[_Listing]]] = {}

    def survey(self, starts: dict[Path, Zone], rules: Rules, guarded: Collection[Path] | None = None) -> Survey:
        """Hidden folders are passed over. Given what is `guarded`, others are entered: a command has just made them."""
        survey = Survey()
        # The innermost start comes off the stack first, so that its own zone is the one that applies to it.
        waiting = [(str(path), starts[path]) for path in sorted(starts)]
        while waiting:
            folder, zone = waiting.pop()
            if folder in survey.listings or (zone.in_hidden and (guarded is None or within_any(folder, guarded))):
                continue
            try:
                listing = self._cached(folder, zone, rules)
            except PermissionError:
                survey.closed.add(Path(folder))
                continue
            except OSError:  # it is gone, or no longer a folder
                continue
            survey.listings[folder] = listing
            waiting += listing.folders.items()
            survey.hidden.update(listing.hidden)
            survey.protected.update(listing.protected)
            if listing.is_git_dir:
                survey.git_dirs.append(Path(folder))
            if listing.is_work_tree:
                survey.work_trees.append(Path(folder))
            if listing.links:
                self._judge_links(Path(folder), zone, listing, rules, survey)
        return survey

    def forget_protected(self) -> None:
        """Judge anew where something was protected, as that may have been for a SKILL.md that has since gone."""
        known = self._known.copy()  # another command may be adding to it
        self._known = {key: entry for key, entry in known.items() if not any(each.protected for each in entry[1])}

    def _cached(self, folder: str, zone: Zone, rules: Rules) -> _Listing:
        status = os.lstat(folder)
        stamp = status.st_ino, status.st_ctime_ns
        known_stamp, earlier = self._known.get((folder, zone), (None, []))
        if known_stamp == stamp:
            return earlier[0]
        if time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
            stamp = 0, 0
        listing = self._list(Path(folder), zone, rules, earlier)
        # Two are kept, since a folder goes back and forth as placeholders come and go.
        self._known[folder, zone] = stamp, [listing, *(each for each in earlier if each is not listing)][:2]
        return listing

    def _list(self, folder: Path, zone: Zone, rules: Rules, earlier: list[_Listing]) -> _Listing:
        # Git can still use a folder that we cannot work in, by a relative path or once it is opened again.
        if len(os.fsencode(folder)) > MAX_PATH or (folder.is_dir() and not os.access(folder, os.X_OK)):
            raise PermissionError(folder)
        listing, folders = _Listing(), set()
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.add(entry.name)
                    listing.names.add(f"{entry.name}/")
                    continue
                listing.names.add(entry.name)
                if entry.is_symlink():
                    listing.links.append(entry.name)
        for known in earlier:
            if (known.names, known.links) == (listing.names, listing.links):
                return known  # judging costs far more than listing

        folded = {name.casefold() for name in listing.names}  # some file systems ignore case
        listing.is_git_dir = _is_git_dir(folder, folded, zone)
        listing.is_work_tree = not folded.isdisjoint({".git", ".git/"})
        names = [name.removesuffix("/") for name in listing.names.difference(listing.links)]
        hidden = self._hidden(folder, names, folders, zone, rules)
        protected = _protected(folder, names, rules) if zone.protected else set()
        if folder.name in (".git", "node_modules"):  # names in these are not judged, but a rule may cover them whole
            protected |= rules.unwritable(folder, [_ANY_NAME])
        if _ANY_NAME in hidden and folder != self._root:
            listing.hidden = [folder]
        else:
            listing.hidden = [folder / name for name in hidden - {_ANY_NAME}]
        listing.protected = [folder / name for name in protected - {_ANY_NAME}]
        if _ANY_NAME in protected and not SET_ASIDE.search(folder.name):
            listing.protected.append(folder)
        for name in folders:
            inner = _zone_of(name.casefold(), folder.name, zone, listing.is_git_dir)
            listing.folders[os.path.join(folder, name)] = inner._replace(in_hidden=True) if name in hidden else inner
        return listing

    def _hidden(self, folder: Path, names: list[str], folders: set[str], zone: Zone, rules: Rules) -> set[str]:
        if zone.in_hidden:
            return set()
        hidden = rules.unreadable(folder, [*names, _ANY_NAME])
        if hidden and zone.in_git and folder.name != ".git":
            return set()  # or a rule on `logs` or `*.pack` would take git's own files from it
        if folder.name == ".git":
            hidden -= rules.unreadable(folder.with_name(_ANY_NAME), names)  # keeps the rules that name `.git`
        if zone.secrets:
            secrets = secrets_among(Path(folder.name), [name for name in names if name not in folders])
            secrets |= {name for name in folders if secrets_among(Path(name), [_ANY_NAME])}
            hidden |= {name for name in secrets if not self._is_revealed(folder / name)}
        return hidden

    def _is_revealed(self, path: Path) -> bool:
        return any(fnmatchcase(os.path.relpath(path, self._root), glob) for glob in self._reveal)

    def _judge_links(self, folder: Path, zone: Zone, listing: _Listing, rules: Rules, survey: Survey) -> None:
        """This is done at each walk, since a link's target changes without its folder changing."""
        links = listing.links
        if zone.in_git or listing.is_git_dir:
            survey.git_links.update(folder / name for name in links)
        to_folders = {name for name in links if os.path.isdir(os.path.join(folder, name))}
        for name in self._hidden(folder, links, to_folders, zone, rules) - {_ANY_NAME}:
            target = resolved(folder / name)
            if within(target, self._root) and target != self._root and os.path.exists(target):
                survey.hidden.add(target)
        if zone.protected:
            protected = _protected(folder, links, rules) - {_ANY_NAME}
            # A link to a folder can stand for a Python package.
            packages = [name for name in to_folders if not SET_ASIDE.search(name)]
            protected |= {name for name in packages if rules.unwritable(folder / name, ["__init__.py"])}
            survey.protected_links.update(folder / name for name in protected)


def _protected(folder: Path, names: list[str], rules: Rules) -> set[str]:
    # Git's own files have rules of their own.
    judged = [name for name in names if name not in ("HEAD", "commondir", ".git") and not SET_ASIDE.search(name)]
    protected = rules.unwritable(folder, [*judged, _ANY_NAME])
    return {name for name in protected if not _is_weights(folder, name, rules)}


def _is_weights(folder: Path, name: str, rules: Rules) -> bool:
    """Python runs a `.pth` file only from a folder of packages. Elsewhere the ending is PyTorch's."""
    if not name.endswith(".pth") or folder.name in ("site-packages", "dist-packages"):
        return False
    return not rules.unwritable(folder, [name.removesuffix(".pth") + ".weights"])


def _is_git_dir(folder: Path, names: set[str], zone: Zone) -> bool:
    """Whether git would read settings or hooks from it. The names of folders end with a slash."""
    if folder.name.casefold() == ".git":
        return bool(names)
    if zone.holds_git_dirs:
        return not names.isdisjoint({"head", "config", "config.worktree", "commondir", "gitdir"})
    if "head" in names and "commondir" in names:
        return True
    # Git asks only that these two can be entered or run. A linked worktree needs no HEAD in its common directory.
    bare = {name.removesuffix("/") for name in names}
    return {"objects", "refs"} <= bare and not bare.isdisjoint({"head", "worktrees"})


def _zone_of(name: str, parent_name: str, parent: Zone, parent_is_git_dir: bool) -> Zone:
    if name == ".git":
        return DOT_GIT
    if parent_is_git_dir:
        return parent._replace(in_git=parent.in_git or name in _GIT_FOLDERS, holds_git_dirs=name in _HOLD_GIT_DIRS)
    # Installed packages are large, need their certificate bundles, and ship files named like an editor's settings.
    # Only the top of site-packages has files that Python runs as it starts.
    if name == "site-packages":
        return parent._replace(secrets=False)
    if name == "node_modules" or parent_name == "site-packages":
        return parent._replace(secrets=False, protected=False)
    return parent
