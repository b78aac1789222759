"""The files that decide what the agent, git or an editor will do next time. None is written without asking."""

import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from seamline import Agent, ConfigError, home, read_text
from seamline_workspace._git import control_paths
from seamline_workspace._modules import code_paths, installed_folders, would_be_imported

_MAX_FILES = 100
_IMPORT_PATH = re.compile(r"([^\W\d]\w*(?:\.\w+)*):[^\W\d][\w.]*")
_PROSE = frozenset({"description", "instructions", "model", "models"})

# These names count in any folder, and in any case.
_FOLDERS = frozenset({
    ".agents", ".claude", ".codex", ".cursor", ".gemini", ".opencode",  # agents' instructions, skills and hooks
    ".githooks", ".husky",
    ".devcontainer", ".idea", ".vscode", ".zed",
})  # fmt: skip
_FILES = frozenset({
    "agent.toml", ".env", "agents.md", "agents.override.md", "claude.md", "gemini.md", "skill.md", ".cursorrules",
    "copilot-instructions.md", ".mcp.json", "mcp.json",
    ".gitconfig", ".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook-local.yml",
    ".devcontainer.json", ".dir-locals.el", ".exrc", ".nvim.lua", ".nvimrc", ".vimrc",
    ".bash_profile", ".bashrc", ".envrc", ".profile", ".zprofile", ".zshenv", ".zshrc",
    "sitecustomize.py", "usercustomize.py",
})  # fmt: skip
_ENDINGS = (".code-workspace", ".pth")
_REPOSITORY_FILES = ("HEAD", "commondir")  # with one of these, git takes a plain folder for a repository


def protected_paths(agent: Agent[Any], root: Path) -> list[Path]:
    """Those that this agent and its repository name. Resolved, and with some that would count if they were made."""
    origin = agent.origin or {}
    paths = [folder / name for folder in (root, agent.folder) for name in ("agent.toml", ".env")]
    paths = [path for path in paths if not os.path.isdir(path)]  # a virtual environment may be named .env
    paths += [root / ".git"] if os.path.isfile(root / ".git") else [root / ".git/hooks", root / ".git/config"]
    paths += [home(), *(Path(origin[key]) for key in ("file", "env_file") if key in origin)]
    paths += control_paths(root)
    paths += _link_targets(root)
    files = [Path(origin.get("file") or agent.folder / "agent.toml")]
    if origin:
        files += [file for file in _loaded_presets() if file.is_relative_to(root)]  # a pack that is being written here
    named = list(_named([origin.get("plugins"), origin.get("options")], agent.folder, files))
    for file in files:  # grows, as an agent file may name those of other agents
        named += _named(_document(file), file.parent, files)
    resolved = [Path(os.path.realpath(path)) for path in [*paths, *files]]
    return list(dict.fromkeys([*resolved, *code_paths(named, root)]))


def is_protected_folder(folder: str, root: str) -> bool:
    """Whether its name, or a skill in it, protects all that it holds. The root and what is above it never count."""
    if f"{root}/".startswith(f"{folder}/"):
        return False
    if folder.rpartition("/")[2].casefold() in _FOLDERS:
        return True
    skill = f"{folder}/SKILL.md"
    return os.access(skill, os.F_OK) and os.path.isfile(skill)  # the first says no more quickly


def is_protected_name(name: str) -> bool:
    folded = name.casefold()
    return folded in _FILES or folded.endswith(_ENDINGS)


def protected_among(folder: Path, names: list[str]) -> set[str]:
    """Those of a folder's entries that their name alone protects, whatever the agent. `Files.unwritable` knows more."""
    folders = {name for name in names if os.path.isdir(folder / name)}
    by_folder_name = {name for name in folders if name.casefold() in _FOLDERS}
    return by_folder_name | {name for name in names if name not in folders and is_protected_name(name)}


def protected_in(folder: Path, names: list[str], root: str) -> set[str]:
    """Those of a folder's entries that their name and place protect, even if nothing has loaded them.

    A sandbox asks this about every file of the workspace, so it makes no `Path` and seldom looks at the disk.
    """
    files = {name for name in names if is_protected_name(name) or name in _REPOSITORY_FILES}
    files |= would_be_imported(folder, names)
    if "entry_points.txt" in names and folder.suffix in (".dist-info", ".egg-info"):
        files.add("entry_points.txt")  # it declares plugins
    prefix = os.path.join(folder, "")
    folders = {name for name in names if is_protected_folder(prefix + name, root)}
    return {name for name in files | folders if name in (folders if os.path.isdir(prefix + name) else files)}


def is_named_in_daily_work(path: Path) -> bool:
    """Protected, but no cause for a question in a command, as in `git show HEAD` and `source .venv/bin/activate`."""
    installed = any(path.is_relative_to(folder) for folder in installed_folders())
    return path.name == "HEAD" or (installed and not is_protected_name(path.name))


def is_within(path: Path, folder: Path) -> bool:
    """Case is ignored, as some file systems ignore it."""
    return f"{path}/".casefold().startswith(f"{folder}/".casefold())


def _link_targets(root: Path) -> list[Path]:
    """A protected name at the top may be a link, as from AGENTS.md to a page of the docs."""
    links = []
    with suppress(OSError), os.scandir(root) as entries:
        links = [entry for entry in entries if entry.is_symlink()]
    named = [link for link in links if is_protected_name(link.name) or link.name.casefold() in _FOLDERS]
    return [target for target in (Path(os.path.realpath(link)) for link in named) if not root.is_relative_to(target)]


def _loaded_presets() -> Iterator[Path]:
    from seamline.cli import installed

    for point, *_ in installed("presets").values():
        if point.module in sys.modules:
            with suppress(AttributeError, TypeError):  # a broken one, which the agent cannot be using
                yield Path(os.path.realpath(point.load()))


def _document(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file)) if os.path.isfile(file) else {}
    except (ConfigError, ValueError, RecursionError):
        return {}


def _named(value: object, folder: Path, files: list[Path]) -> Iterator[Path]:
    """The modules and programs that a part of an agent file names. The agent files that it names join `files`."""
    if isinstance(value, dict):
        file = value.get("file")
        if isinstance(file, str) and file.endswith(".toml") and file.isprintable() and len(files) < _MAX_FILES:
            files += {Path(os.path.realpath(folder / file))} - set(files)
        if isinstance(value.get("command"), str):  # a server that the agent starts, perhaps from a script
            arguments = value.get("args")
            words = [value["command"], *(arguments if isinstance(arguments, list) else [])]
            paths = [folder / str(word).replace("${PRESET_DIR}", ".") for word in words]
            yield from filter(os.path.isfile, paths)
        value = [item for pair in value.items() if pair[0] not in _PROSE for item in pair]
    if isinstance(value, list):
        for item in value:
            yield from _named(item, folder, files)
    elif isinstance(value, str) and (match := _IMPORT_PATH.fullmatch(value)):
        parts = match[1].split(".")
        for end in range(1, len(parts) + 1):
            package = folder.joinpath(*parts[:end])
            module = package.with_suffix(".py")
            yield module
            if os.path.isdir(package) or not os.path.isfile(module):
                yield package / "__init__.py"
