"""Which paths .gitignore files leave out, and which of those git tracks anyway."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seamline_checkpoints._states import read_state

if TYPE_CHECKING:
    from pathspec import PathSpec

MAX_IGNORE_BYTES = 1_000_000


@dataclass(frozen=True)
class Ignoring:
    """Lists of patterns, the one that decides first, each with the length of its folder's path."""

    lists: tuple[tuple[int, PathSpec[Any]], ...] = ()

    def with_patterns(self, folder: str, patterns: Iterable[str]) -> Ignoring:
        return Ignoring(((len(folder.rstrip("/")) + 1, _compiled(tuple(patterns))), *self.lists))

    def with_file(self, folder: str) -> Ignoring:
        """With the folder's .gitignore. One that cannot be read ignores nothing, so that more is kept."""
        import re2  # type: ignore[import-untyped]
        import webencodings

        state, data = read_state(f"{folder}/.gitignore", MAX_IGNORE_BYTES)
        if state.kind != "file":
            return self
        text, _ = webencodings.decode(data, "utf-8")
        try:
            return self.with_patterns(folder, text.splitlines())
        except re2.error:
            return self

    def decide(self, path: str) -> bool | None:
        """Whether it is ignored, or None if no pattern matches. A folder's path ends with a slash."""
        for offset, patterns in self.lists:
            ignored = patterns.check_file(path[offset:].encode(errors="replace").decode()).include
            if ignored is not None:
                return ignored
        return None


class Tracked:
    """The ignored files that git tracks, with the folders that lead to them. Git is asked once for each repository."""

    def __init__(self, root: str) -> None:
        self._root = Path(root)
        self._by_repository: dict[str, set[str]] = {}

    def has(self, repository: str | None, path: str) -> bool:
        from seamline_workspace import tracked_though_ignored

        if repository is None:
            return False
        if repository not in self._by_repository:
            names = map(Path, tracked_though_ignored(Path(repository), self._root))
            self._by_repository[repository] = {
                str(repository / part) for name in names for part in (name, *name.parents)
            }
        return path in self._by_repository[repository]


@lru_cache(maxsize=1024)
def _compiled(lines: tuple[str, ...]) -> PathSpec[Any]:
    from pathspec import PathSpec
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    patterns = []
    for line in lines:
        try:
            patterns.append(GitIgnoreSpecPattern(line))
        except (ValueError, re.error):
            continue  # as in git, a malformed pattern matches nothing
    # With RE2, no pattern can take exponential time.
    return PathSpec(patterns, backend="re2")
