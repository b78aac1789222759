"""Runs git outside the sandbox, only in ways that start no hook, filter or other program."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

Setting = tuple[str, str]
"""A key, as `section.subsection.name`, and its value."""

_PATIENCE = 30
_INERT = ("-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null", "--literal-pathspecs", "--no-replace-objects")
NO_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "none"}


@dataclass(frozen=True)
class Git:
    program: str | None
    """None if git is not installed. Every question then has the answer None."""

    def output(
        self,
        arguments: Sequence[str],
        data: bytes = b"",
        folder: Path = Path("/"),
        environment: Mapping[str, str] = NO_SETTINGS,
    ) -> bytes | None:
        """What it prints, or None if it fails."""
        if self.program is None:
            return None
        argv = [self.program, *_INERT, *arguments]
        try:
            done = subprocess.run(
                argv, input=data, cwd=folder, env=environment, capture_output=True, timeout=_PATIENCE, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout

    def run(
        self,
        arguments: Sequence[str],
        data: bytes = b"",
        folder: Path = Path("/"),
        environment: Mapping[str, str] = NO_SETTINGS,
    ) -> list[str] | None:
        """The NUL-ended fields that it prints, or None if it fails."""
        output = self.output(arguments, data, folder, environment)
        return None if output is None else os.fsdecode(output).split("\0")[:-1]

    def lines(self, git_dir: Path, arguments: Sequence[str], given: Sequence[str] = ()) -> list[str]:
        """For a command that reads and prints lines. There are none if it fails."""
        data = os.fsencode("".join(f"{line}\n" for line in given))
        return os.fsdecode(self.output([f"--git-dir={git_dir}", *arguments], data) or b"").splitlines()

    def parse(self, text: bytes | None) -> Sequence[Setting] | None:
        """The settings in a configuration file's text, as git itself reads them. Includes are not followed."""
        if text is None:
            return None
        return _parse(self, text) if text else ()

    def user_settings(self, folder: Path) -> list[Setting]:
        """The system's and the user's settings as they apply in this folder, with conditional includes."""
        passed = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
        environment = {name: os.environ[name] for name in passed if name in os.environ}
        fields = self.run(["config", "-z", "--list", "--show-scope"], folder=folder, environment=environment) or []
        pairs = zip(fields[::2], fields[1::2], strict=False)
        return [_setting(text) for scope, text in pairs if scope in ("system", "global")]


@lru_cache(maxsize=1024)
def _parse(git: Git, text: bytes) -> Sequence[Setting] | None:
    fields = git.run(["config", "-z", "--list", "--no-includes", "--file", "-"], text)
    return None if fields is None else tuple(map(_setting, fields))


def _setting(field: str) -> Setting:
    key, has_value, value = field.partition("\n")
    return key, value if has_value else "true"
