"""The user's rules on paths and on commands."""

import os
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path, PurePath

from pydantic import BaseModel, ConfigDict, field_validator

from seamline_workspace._globs import Globs
from seamline_workspace._root import Root


class Rules(BaseModel):
    """Patterns that refine a mode. `deny` beats `ask`, which beats `allow`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()

    @field_validator("allow", "ask", "deny")
    @classmethod
    def _usable(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            if not pattern.strip() or pattern.startswith("!"):
                raise ValueError(f"{pattern!r} is no pattern. Write '*' for everything; '!' is not supported")
        return patterns


def path_rule(patterns: tuple[str, ...], root: Root, path: Path) -> str | None:
    """The first pattern that matches this absolute path, or a folder above it."""
    for pattern in patterns:
        base, glob = _compile(pattern, root.path)
        if path.is_relative_to(base):
            parts = path.relative_to(base).parts
            if glob is None or any(glob.match("/".join(parts[: end + 1]) + "/") for end in range(len(parts))):
                return pattern
    return None


def names_under_rules(patterns: tuple[str, ...], root: Root, folder: Path, names: list[str]) -> set[str]:
    """Those of a folder's entries for which `path_rule` has an answer. It is much quicker than asking for each."""
    if path_rule(patterns, root, folder):
        return set(names)
    found = set()
    for pattern in patterns:
        base, glob = _compile(pattern, root.path)
        if glob is None:
            if base.name in names and base.parent == folder:
                found.add(base.name)
        elif folder.is_relative_to(base):
            prefix = "".join(f"{part}/" for part in folder.parts[len(base.parts) :])
            found.update(name for name in names if glob.match(f"{prefix}{name}/"))
    return found


@lru_cache(maxsize=1024)
def _compile(pattern: str, root: Path) -> tuple[Path, Globs | None]:
    """The folder at which a pattern starts, and the glob for what is below it."""
    if not pattern.startswith(("/", "~", "./", "../")):
        return root, Globs.of(pattern)
    parts = (root / os.path.expanduser(pattern)).parts
    start = len(root.parts) if parts[: len(root.parts)] == root.parts else 0
    fixed = next((i for i in range(start, len(parts)) if set(parts[i]) & set("*?[{")), len(parts))
    rest = "/".join(parts[fixed:])
    return Path(os.path.realpath(Path(*parts[:fixed]))), Globs.of("/" + rest) if rest else None


def begins_with(words: list[str], pattern: str) -> bool:
    """For allowing, so it is strict: the command's first words are the pattern's."""
    wanted = _words(pattern)
    return len(words) >= len(wanted) and all(map(fnmatchcase, words, wanted))


def resembles(words: list[str], pattern: str) -> bool:
    """For objecting, so it is loose: the program may have any folder, and other words may come between."""
    program, *wanted = _words(pattern) or ["*"]
    if not (fnmatchcase(words[0], program) or fnmatchcase(PurePath(words[0]).name, program)):
        return False
    rest = iter(words[1:])
    return all(any(fnmatchcase(word, each) for word in rest) for each in wanted)


def _words(pattern: str) -> list[str]:
    words = pattern.split()
    return words[:-1] if words[-1] == "*" else words
