"""Choosing an agent's recipe: from the folder that a command is typed in, or from what a run has recorded."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from seamline._config.agent_file import Recipe, short_name
from seamline._config.documents import merge
from seamline._config.files import home
from seamline._config.personal import code_taken_from, read_personal
from seamline._seams.resolution import plugins_in_file
from seamline._values.errors import ConfigError
from seamline.cli._output import say
from seamline.cli._trust import is_trusted, require_trust


def discover_file(recipe: Recipe) -> Recipe:
    """The recipe with its folder's `agent.toml`, if there is one and the flags have chosen no other agent."""
    file = Path(recipe.folder, "agent.toml")
    is_chosen = recipe.file is not None or recipe.preset is not None
    # A broken link counts as a file, so that it is an error and does not quietly give the default agent.
    if is_chosen or not os.path.lexists(file) or file.is_dir():
        return recipe
    require_trust(file.parent)
    return replace(recipe, file=str(file), discovered=True)


def with_personal_file(recipe: Recipe) -> Recipe:
    """The recipe with the user's own `agent.toml`: as its agent if it has none, and else for the default model."""
    file = home() / "agent.toml"
    if not os.path.lexists(file):
        return recipe
    if recipe.file or recipe.preset:
        return replace(recipe, defaults=str(file))
    document = read_personal(str(file))
    if document.keys() <= {"model"}:  # a model alone is no agent, so the default preset stays
        return replace(recipe, defaults=str(file))
    folder = Path(recipe.folder)
    names = code_taken_from(folder, document)
    if names and not is_trusted(folder):
        raise ConfigError(
            f"{file} names {names[0]}, which would run code from {folder}, and that is not trusted. "
            "Put the code beside that file or give its full path, or else run `kernel trust`."
        )
    return replace(recipe, file=str(file), personal=True)


def load_environment(recipe: Recipe) -> None:
    """Read the named file of variables, the `.env` of the recipe's folder if that is trusted, and the user's own."""
    local = Path(recipe.folder, ".env")
    has_local = local.is_file() and str(local) != recipe.env_file
    # Trust is settled first, since the named file may set SEAMLINE_HOME, where trust is recorded.
    use_local = has_local and is_trusted(local.parent)
    if recipe.env_file:
        _load(recipe.env_file)
    if use_local:
        _load(local)
    elif has_local:
        say("Not reading ./.env, since this folder is not trusted. To use it: kernel trust")
    # A command may change to the folder where a run began, and must find the same journal from there.
    if not os.path.isabs(os.environ.get("SEAMLINE_HOME") or "/"):
        os.environ["SEAMLINE_HOME"] = str(home())
    if (home() / ".env").is_file():
        _load(home() / ".env", as_fallback=True)


def with_files_plugins(recipe: Recipe) -> Recipe:
    """The recipe with each `-p FILE.py` spelt out as the file's classes, as runs record them and --set names them."""
    plugins: list[str] = []
    for name in recipe.plugins:
        if not name.endswith(".py"):
            plugins.append(name)
        elif os.path.isfile(name):
            plugins += plugins_in_file(name, Path(recipe.folder))
        else:
            raise ConfigError(f"There is no file {name}. The path after -p starts at the current folder.")
    return replace(recipe, plugins=plugins)


def recorded_recipe(origin: Mapping[str, Any] | None, flags: Recipe) -> Recipe | None:
    """The recipe that a run recorded, with a command's flags on top. None if it is gone or no longer trusted."""
    recorded = Recipe(**(origin or {}))
    names_file = bool(flags.file) and not (flags.discovered or flags.personal)
    names_other_file = names_file and flags.file != recorded.file
    recorded_preset = None if recorded.file else recorded.preset or "default"
    names_other_preset = origin and flags.preset and flags.preset != recorded_preset
    if names_other_file or names_other_preset:
        # Another agent takes the run over. The answer's schema belongs to the run, and so stays.
        return replace(flags, folder=recorded.folder, output_type=recorded.output_type)
    if origin is None:
        return None

    folder = Path(recorded.folder)
    exists = os.path.isfile(recorded.file) if recorded.file else folder.is_dir()
    trusted = is_trusted(folder)
    if not exists or (recorded.discovered and not names_file and not trusted):
        return None
    if recorded.personal and not trusted and code_taken_from(folder, read_personal(str(recorded.file))):
        return None
    if recorded.env_file and os.path.isfile(recorded.env_file):
        _load(recorded.env_file)
    if trusted and (folder / ".env").is_file():
        _load(folder / ".env")

    # -p undoes an earlier --set PLUGIN.enabled=false.
    named = {short_name(name) for name in flags.plugins}
    enabling = {name: {"enabled": True} for name in recorded.options if short_name(name) in named}
    return replace(
        recorded,
        model=flags.model or recorded.model,
        profile=flags.profile or recorded.profile,
        plugins=list(dict.fromkeys([*recorded.plugins, *flags.plugins])),
        options=merge(recorded.options, enabling, flags.options),
        env_file=recorded.env_file or flags.env_file,
    )


def _load(path: str | Path, as_fallback: bool = False) -> None:
    from seamline.cli._environment import load_variables  # most commands have no such file, and need no library

    load_variables(path, as_fallback)
