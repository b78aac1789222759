"""Which paths a listing or a search leaves out. In a repository git says which; elsewhere the .gitignore files do."""

import os
from dataclasses import dataclass
from pathlib import Path

from seamline_workspace._git import ignored_paths, repository_top
from seamline_workspace._globs import Globs
from seamline_workspace._report import Report
from seamline_workspace._root import Root

MAX_IGNORE_BYTES = 1_000_000


@dataclass(frozen=True)
class Ignoring:
    """The rules in one folder. Paths are absolute, and a folder's ends with a slash."""

    by_git: frozenset[str] | None = None
    """The ignored paths, or None if git could not say."""
    files: tuple[tuple[int, Globs], ...] = ()
    """Ignore files, the deepest first, each with the length of its folder's path."""

    @classmethod
    def at(cls, folder: Path, root: Root, report: Report) -> "Ignoring":
        """Those of the folder where a walk begins, or of a nested repository, to which no outer rules apply."""
        top = repository_top(folder)
        paths = ignored_paths(folder, root.path) if top else None
        if paths is not None and "./" not in paths:
            return cls(frozenset(os.path.join(folder, path) for path in paths))
        top = top or (root.path if root.holds(folder) and not root.label else folder)
        rules = cls()._with_file(top, ".git/info/exclude", root, report)
        for each in reversed([folder, *folder.parents]):
            if each.is_relative_to(top):
                if rules.ignores(f"{each}/"):
                    rules = cls()  # it was asked for by name, so the rules that ignore it give way
                rules = rules.entering(each, root, report)
        return rules

    def entering(self, folder: Path, root: Root, report: Report) -> "Ignoring":
        return self._with_file(folder, ".gitignore", root, report) if self.by_git is None else self

    def ignores(self, path: str) -> bool:
        if self.by_git is not None:
            return path in self.by_git
        for offset, globs in self.files:
            outcome = globs.match(path[offset:])
            if outcome is not None:
                return outcome
        return False

    def _with_file(self, folder: Path, name: str, root: Root, report: Report) -> "Ignoring":
        opening = root.reaching(folder)
        try:
            with opening.file(opening.parts(folder / name)) as descriptor:
                size = os.fstat(descriptor).st_size
                if size > MAX_IGNORE_BYTES:
                    raise ValueError("too large")
                globs = Globs.from_ignore_file(os.read(descriptor, size))
        except (FileNotFoundError, NotADirectoryError):
            return self
        except (OSError, ValueError):
            why = "Ignore rules not applied, being unreadable or too large"
            report.skip(why, os.path.relpath(folder / name, root.path))
            return self
        return Ignoring(None, ((len(os.path.join(folder, "")), globs), *self.files))
