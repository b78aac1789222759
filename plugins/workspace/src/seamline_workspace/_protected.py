"""The files that decide what the agent, or git, will do next time. None is written without asking."""

import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seamline import Agent, home

_MAX_FILES = 100
_MAX_BYTES = 1_000_000
_IMPORT_PATH = re.compile(r"([^\W\d]\w*(?:\.\w+)*):[^\W\d][\w.]*")
_PROSE = frozenset({"description", "instructions", "model", "models"})


def protected_paths(agent: Agent[Any], root: Path) -> list[Path]:
    """Resolved, and including those that would count if they were made."""
    origin = agent.origin or {}
    paths = [folder / name for folder in (root, agent.folder) for name in ("agent.toml", ".env")]
    paths = [path for path in paths if not os.path.isdir(path)]  # a virtual environment may be named .env
    paths += [root / ".git"] if os.path.isfile(root / ".git") else [root / ".git/hooks", root / ".git/config"]
    paths += [home(), *(Path(origin[key]) for key in ("file", "env_file") if key in origin)]
    for module in ["__main__", *(type(plugin).__module__ for plugin in agent.plugins.values())]:
        paths += _loaded(module)
    files = [Path(origin.get("file") or agent.folder / "agent.toml")]
    paths += _named([origin.get("plugins"), origin.get("options")], agent.folder, files)
    for file in files:  # grows, as an agent file may name those of other agents
        paths += _named(_document(file), file.parent, files)
    return list(dict.fromkeys(Path(os.path.realpath(path)) for path in [*paths, *files]))


def is_within(path: Path, folder: Path) -> bool:
    """Case is ignored, as some file systems ignore it."""
    return f"{path}/".casefold().startswith(f"{folder}/".casefold())


def _document(file: Path) -> dict[str, Any]:
    try:
        if not file.is_file() or file.stat().st_size > _MAX_BYTES:
            return {}
        data = file.read_bytes()
        return tomllib.loads(data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"))
    except (OSError, ValueError, RecursionError):
        return {}


def _named(value: object, folder: Path, files: list[Path]) -> Iterator[Path]:
    """The modules that a part of an agent file names. The agent files that it names are added to `files`."""
    if isinstance(value, dict):
        file = value.get("file")
        if isinstance(file, str) and file.endswith(".toml") and file.isprintable() and len(files) < _MAX_FILES:
            files += {Path(os.path.realpath(folder / file))} - set(files)
        value = [item for pair in value.items() if pair[0] not in _PROSE for item in pair]
    if isinstance(value, list):
        for item in value:
            yield from _named(item, folder, files)
    elif isinstance(value, str) and (match := _IMPORT_PATH.fullmatch(value)):
        parts = match[1].split(".")
        for end in range(1, len(parts) + 1):
            yield from _loaded(".".join(parts[:end]))
            package = folder.joinpath(*parts[:end])
            yield (module := package.with_suffix(".py"))
            if os.path.isdir(package) or not os.path.isfile(module):
                yield package / "__init__.py"
            if os.path.isdir(cache := (package if os.path.isdir(package) else package.parent) / "__pycache__"):
                yield cache


def _loaded(module: str) -> list[Path]:
    file = getattr(sys.modules.get(module), "__file__", None)
    return [Path(file)] if file else []
