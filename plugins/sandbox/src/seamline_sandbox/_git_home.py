"""The settings that git starts with inside the sandbox, where the user's home folder is absent."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from seamline_sandbox._git import Setting
from seamline_sandbox._git_settings import as_text, is_inherited
from seamline_sandbox._paths import read_file, resolved

INSIDE = Path("/etc/sandbox-git")
"""Where commands find these files. They are the system's settings there, so `git config --global` still works."""

_OURS = (
    # Whatever a command starts ends with it, and a `git gc` that is killed leaves its locks behind.
    ("gc.autodetach", "false"),
    ("maintenance.autodetach", "false"),
    # The user's `.git/config` is read-only. Failing to record an upstream there would stop `git switch` halfway.
    ("branch.autosetupmerge", "false"),
)
_SET_ASIDE = "*.held-" + "[0-9a-f]" * 6


def write_git_home(
    folder: Path, user: Sequence[Setting], hidden: Sequence[str], hidden_by_git_dir: Mapping[Path, Sequence[str]]
) -> None:
    """Git is told to ignore what is hidden, or `git add -A` would fail on it.

    `hidden` is from the workspace's root, and serves a repository that the command itself makes.
    """
    ignored = _users_ignore_file(dict(user))
    settings = [*((key, value) for key, value in user if is_inherited(key)), *_OURS]
    settings.append(("core.excludesfile", str(INSIDE / "ignore")))
    (folder / "ignore").write_bytes(ignored + _patterns(hidden))
    for number, (git_dir, names) in enumerate(hidden_by_git_dir.items()):
        if names != hidden and "\n" not in str(git_dir):
            (folder / f"ignore{number}").write_bytes(ignored + _patterns(names))
            (folder / f"config{number}").write_bytes(as_text([("core.excludesfile", f"{INSIDE}/ignore{number}")]))
            settings.append((f"includeif.gitdir:{_literal(str(git_dir))}.path", f"config{number}"))
    (folder / "config").write_bytes(as_text(settings))


def _users_ignore_file(user: Mapping[str, str]) -> bytes:
    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    path = os.path.expanduser(user.get("core.excludesfile", usual))
    return (read_file(resolved(path)) or b"") if os.path.isabs(path) else b""


def _patterns(names: Sequence[str]) -> bytes:
    lines = ["", _SET_ASIDE, *("/" + re.sub(r"[\r\n ]", "?", _literal(name)) for name in names)]
    return os.fsencode("\n".join(lines) + "\n")


def _literal(name: str) -> str:
    return re.sub(r"[*?[\\]", r"\\\g<0>", name)
