"""The flags that choose an agent."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seamline._values.errors import ConfigError
from seamline.cli._output import output_kept, say

if TYPE_CHECKING:
    from seamline import Agent, Plugin, Stream
    from seamline._config.agent_file import Recipe

Start = Callable[[Callable[..., Any] | None], "Stream[Any]"]

_FLAGS = [
    click.option(
        "-f", "--file", metavar="FILE", help="The agent file. Default: ./agent.toml, else the default preset."
    ),
    click.option("--preset", metavar="NAME", help="Use this preset in place of an agent file."),
    click.option("--profile", metavar="NAME", help="Apply this profile of the agent file."),
    click.option("-m", "--model", metavar="MODEL", help="The model, as PREFIX:NAME."),
    click.option("-p", "--plugin", "plugins", metavar="PLUGIN", multiple=True, help="Enable a plugin. Repeatable."),
    click.option("--set", "sets", metavar="PLUGIN.OPTION=VALUE", multiple=True, help="Set an option. Repeatable."),
    click.option("--env-file", metavar="FILE", help="Read variables that are not set already from this file."),
    click.option(
        "-C",
        "start_folder",
        metavar="FOLDER",
        type=click.Path(exists=True, file_okay=False),
        is_eager=True,
        expose_value=False,
        callback=lambda context, parameter, folder: os.chdir(folder) if folder else None,
        help="Act as if started in this folder.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print exactly one JSON object, on failure too."),
    click.option("--debug", is_flag=True, help="Add the traceback to an error."),
]


def agent_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a click command the standard flags. It gets them as its first argument, an `AgentOptions`."""

    @functools.wraps(command)
    def with_options(**given: Any) -> Any:
        names = ("file", "preset", "profile", "model", "plugins", "sets", "env_file", "as_json", "debug")
        options = AgentOptions(*(given.pop(name) for name in names))
        with output_kept() if options.as_json else nullcontext():
            return command(options, **given)

    return functools.reduce(lambda inner, flag: flag(inner), reversed(_FLAGS), with_options)


def user_name() -> str:
    """Who is recorded as answering and resuming."""
    import getpass

    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "user"


class AgentOptions:
    def __init__(
        self,
        file: str | None,
        preset: str | None,
        profile: str | None,
        model: str | None,
        plugins: Sequence[str],
        sets: Sequence[str],
        env_file: str | None,
        as_json: bool,
        debug: bool,
    ) -> None:
        self.file, self.model, self.plugins, self.sets, self.env_file = file, model, plugins, sets, env_file
        self.preset, self.profile, self.as_json, self.debug = preset, profile, as_json, debug
        if file and preset:
            raise ConfigError(f'Give -f or --preset, not both. In a file, write: preset = "{preset}"')
        _log_to_stderr(debug)

    def agent(self) -> Agent[Any]:
        return self._recipe.build()

    def plugin(self, name: str) -> Plugin | None:
        """One plugin as the file and flags set it up, or None. It works though the rest of the file would not."""
        return self._recipe.build_plugin(name)

    def journal_agent(self, *, missing_ok: bool = False) -> Agent[Any]:
        """An agent with nothing but the chosen agent's journal or, where that has none, the default one.

        With `missing_ok`, a named file that is gone counts as one with no journal.
        """
        from dataclasses import replace

        from seamline._config.agent_file import Recipe

        recipe = self._recipe
        if missing_ok and recipe.file and not os.path.lexists(recipe.file):
            say(f"There is no file {recipe.file}, so the default journal is used.")
            recipe = replace(recipe, file=None, profile=None, folder=os.path.dirname(recipe.file))
        agent = recipe.build_journal()
        return agent if agent.wiring.hooks("journal") else Recipe().build_journal()

    def rebuild(self, origin: Mapping[str, Any] | None) -> Agent[Any] | None:
        """The agent that a run recorded as its `origin`, with these flags on top. None if no trusted file gives it."""
        from seamline._config.agent_file import Recipe
        from seamline._config.documents import merge
        from seamline.cli._environment import load_variables
        from seamline.cli._trust import is_trusted

        mine = self._recipe
        if self.file and mine.file != (origin or {}).get("file"):
            return mine.build()
        if origin is None:
            return None
        old = Recipe(**origin)
        folder = Path(old.folder or ".")
        if not (Path(old.file).is_file() if old.file else folder.is_dir()):
            return None
        if old.discovered and not self.file and not is_trusted(folder):
            return None
        for file in (old.env_file, folder / ".env" if is_trusted(folder) else None):
            if file and Path(file).is_file():
                load_variables(Path(file))
        old.model, old.plugins = mine.model or old.model, [*old.plugins, *mine.plugins]
        old.profile = mine.profile or old.profile
        old.options = merge(old.options, mine.options)
        return old.build()

    def follow(
        self, agent: Agent[Any], start: Start, *, tenant: str | None = None, on_busy: Callable[[], int] | None = None
    ) -> int:
        """Show a run as `kernel run` does, and give the exit status. `start` takes the terminal's approver, if any.

        If another writer holds the session, so that nothing starts, `on_busy` reports that in place of an error.
        """
        from seamline.cli._follow import follow

        return follow(self, agent, start, tenant or "", on_busy)

    def flags(self, tenant: str = "") -> str:
        """What another command needs to find the same journal from any folder. A run records the rest of its agent."""
        import shlex

        from seamline._config.agent_file import Recipe, _without_secrets
        from seamline._seams.policy import recordable
        from seamline.cli._trust import is_trusted

        recipe, here = self._recipe, Path.cwd()
        gone = recipe.file and not os.path.lexists(recipe.file)
        stores = (Recipe() if gone else recipe).build_journal().plugins
        words = [word for name in self.plugins if _short(name) in stores for word in ("-p", name)]
        for text in self.sets:
            ((name, given),) = _parse_set(text).items()
            if _short(name) in stores and _without_secrets(given, recordable(stores[_short(name)])) == given:
                words += ["--set", text]
        if recipe.discovered or words or ((here / ".env").is_file() and is_trusted(here)):
            words = ["-C", str(here), *words]
        named = {
            "-f": self.file and recipe.file,
            "--preset": self.preset,
            "--profile": self.profile,
            "--env-file": recipe.env_file,
            "--tenant": tenant,
        }
        words += [word for flag, value in named.items() if value for word in (flag, value)]
        return "".join(f" {shlex.quote(word)}" for word in words)

    def _unrecorded(self, agent: Agent[Any]) -> list[str]:
        """The options given with --set that the agent's runs leave out of their origin."""
        recorded = set(_paths((agent.origin or {}).get("options", {})))
        return [path for path in _paths(self._recipe.options) if path not in recorded]

    @functools.cached_property
    def _recipe(self) -> Recipe:
        from seamline._config.agent_file import Recipe
        from seamline._config.documents import merge
        from seamline.cli._environment import load_variables
        from seamline.cli._trust import is_trusted, require_trust

        here, env_file = Path.cwd(), self.env_file and Path(self.env_file).expanduser().resolve()
        discovered = (
            self.file is None
            and self.preset is None
            and os.path.lexists("agent.toml")
            and not os.path.isdir("agent.toml")
        )
        if discovered:
            require_trust(here)
        local = here / ".env"
        use_local = local.is_file() and local != env_file and is_trusted(here)
        if env_file:
            load_variables(env_file)
        if use_local:
            load_variables(local)
        elif local.is_file() and local != env_file:
            say("Not reading ./.env, since this folder is not trusted. To use it: kernel trust")
        file = (
            here / "agent.toml" if discovered else None if self.file is None else Path(self.file).expanduser().resolve()
        )
        options: dict[str, Any] = functools.reduce(merge, map(_parse_set, self.sets), {})
        return Recipe(
            str(file) if file else None,
            preset=self.preset,
            profile=self.profile,
            model=self.model,
            plugins=list(self.plugins),
            options=options,
            env_file=str(env_file) if env_file else None,
            discovered=discovered,
        )


def _short(plugin: str) -> str:
    return plugin.rpartition(":")[2]


def _paths(table: Mapping[str, Any], above: str = "") -> Iterator[str]:
    for key, value in table.items():
        yield from _paths(value, f"{above}{key}.") if isinstance(value, dict) else [above + key]


def _parse_set(text: str) -> dict[str, Any]:
    """The value is TOML if it reads as such, and text otherwise."""
    import re
    import tomllib

    if not (match := re.fullmatch(r"((?:[\w.]+:)?[\w-]+)\.([^=]+)=(.*)", text, re.S)):
        raise ConfigError(f"--set takes PLUGIN.OPTION=VALUE, as in workspace.root=src, not '{text.partition('=')[0]}'.")
    try:
        (value,) = tomllib.loads(f"value = {match[3]}").values()
    except ValueError:
        value = match[3]
    if not isinstance(value, str | bool | list | dict):
        value = match[3]  # a number's option reads it from text, and a text option keeps it as typed
    nested: dict[str, Any] = functools.reduce(lambda inner, key: {key: inner}, reversed(match[2].split(".")), value)
    return {match[1]: nested}


def _log_to_stderr(debug: bool) -> None:
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(self.format(record) if debug else record.getMessage())

    logger = logging.getLogger("seamline")
    logger.handlers, logger.propagate = [Handler()], False
    logger.setLevel(logging.DEBUG if debug else logging.WARNING)
