"""The flags that choose an agent."""

from __future__ import annotations

import functools
import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seamline._values.errors import ConfigError, SessionBusy
from seamline.cli._output import log_to_stderr, say, stdout_reserved
from seamline.cli._results import report
from seamline.cli._trust import is_trusted

if TYPE_CHECKING:
    from seamline import Agent, Plugin, Stream
    from seamline._config.agent_file import Recipe

Start = Callable[[Callable[..., Any] | None], "Stream[Any]"]


def _change_folder(context: click.Context, parameter: click.Parameter, folder: str | None) -> None:
    if folder:
        os.chdir(folder)


_FLAGS = [
    click.option(
        "-f",
        "--file",
        metavar="FILE",
        help="The agent file. Default: ./agent.toml, else the one in SEAMLINE_HOME, else the default preset.",
    ),
    click.option("--preset", metavar="NAME", multiple=True, help="Use a preset in place of an agent file. Repeatable."),
    click.option("--profile", metavar="NAME", help="Apply this profile of the agent file."),
    click.option("-m", "--model", metavar="MODEL", help="The model, as PREFIX:NAME."),
    click.option(
        "-p",
        "--plugin",
        "plugins",
        metavar="PLUGIN",
        multiple=True,
        help="Enable a plugin, or the plugins in a .py file. Repeatable.",
    ),
    click.option("--set", "sets", metavar="PLUGIN.OPTION=VALUE", multiple=True, help="Set an option. Repeatable."),
    click.option("--env-file", metavar="FILE", help="Read environment variables from this file, unless already set."),
    click.option(
        "-C",
        "start_folder",
        metavar="FOLDER",
        type=click.Path(exists=True, file_okay=False),
        is_eager=True,  # before any other flag's path is looked at
        expose_value=False,
        callback=_change_folder,
        help="Act as if started in this folder.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print exactly one JSON object, on failure too."),
    click.option("--debug", is_flag=True, help="Add the traceback to an error."),
]
_FLAG_NAMES = ("file", "preset", "profile", "model", "plugins", "sets", "env_file", "as_json", "debug")


def agent_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that gives a click command the standard flags, as its first argument: an `AgentOptions`."""

    @functools.wraps(command)
    def with_options(**given: Any) -> Any:
        options = AgentOptions(**{name: given.pop(name) for name in _FLAG_NAMES})
        if not options.as_json:
            return command(options, **given)
        with stdout_reserved():
            return command(options, **given)

    decorated: Callable[..., Any] = with_options
    for flag in reversed(_FLAGS):
        decorated = flag(decorated)
    return decorated


def preset_document(names: str | Sequence[str] | None) -> dict[str, Any]:
    """The agent file that one or several presets add up to, with those that they build on."""
    from seamline._config.documents import merge, preset_layers

    return merge(*[layer.document for layer in preset_layers(names)])


def _one_or_several(names: str | Sequence[str] | None) -> str | list[str] | None:
    """One preset is recorded as a name however it was given, so that equal agents have equal origins."""
    if names is None or isinstance(names, str):
        return names
    distinct = list(dict.fromkeys(names))
    if len(distinct) == 1:
        return distinct[0]
    return distinct or None


class AgentOptions:
    """The standard flags of a command, and the agent that they choose.

    They keep their meaning if the process changes its folder: `file`, `env_file` and plugins' files are absolute.
    `preset` is one name, a list of several, or None.
    Attributes may be changed until a method is first called, which reads the folder's `agent.toml` and `.env`.
    """

    def __init__(
        self,
        file: str | None,
        preset: str | Sequence[str] | None,
        profile: str | None,
        model: str | None,
        plugins: Sequence[str],
        sets: Sequence[str],
        env_file: str | None,
        as_json: bool,
        debug: bool,
    ) -> None:
        self.preset = _one_or_several(preset)
        if file and preset:
            raise ConfigError(f"Give -f or --preset, not both. In a file, write: preset = {json.dumps(self.preset)}")
        self._folder = Path.cwd()
        self.file = self._absolute(file)
        self.profile = profile
        self.model = model
        self.plugins: Sequence[str] = [self._with_absolute_file(plugin) for plugin in plugins]
        self.sets = sets
        self.env_file = self._absolute(env_file or None)
        self.as_json = as_json
        self.debug = debug
        log_to_stderr(debug)

    def agent(self) -> Agent[Any]:
        """The agent that the flags choose."""
        return self._recipe.build()

    def has_model(self) -> bool:
        """Whether a flag, a file or the environment names the agent's model."""
        return self._recipe.has_model()

    def plugin(self, name: str) -> Plugin | None:
        """The plugin of this name or role, as the file and flags set it up, or None. The rest may be broken."""
        from seamline.cli._parts import build_plugin

        return build_plugin(self._recipe, name)

    def journal_agent(self, *, missing_ok: bool = False) -> Agent[Any]:
        """An agent with nothing but the chosen agent's journal or, where that has none, the default one.

        `missing_ok` is for commands that go on with a recorded agent. A named file that is gone then counts as one
        with no journal, and a profile without a file is taken to be the recorded agent's.
        """
        from seamline._config.agent_file import Recipe
        from seamline.cli._parts import build_journal_agent

        recipe = self._recipe
        if missing_ok:
            recipe = self._journal_recipe()
            if recipe.file != self._recipe.file:
                say(f"There is no file {self._recipe.file}, so the default journal is used.")
        agent = build_journal_agent(recipe)
        if agent.wiring.filling("journal"):
            return agent
        return build_journal_agent(Recipe(folder=str(self._folder)))

    def rebuild(self, origin: Mapping[str, Any] | None) -> Agent[Any] | None:
        """The agent that a run recorded as its `origin`, with these flags on top. None if no trusted file gives it.

        Another file or preset than the recorded one replaces it. The agent's own origin includes the flags, so a run
        that it resumes keeps them.
        """
        from seamline.cli._recipes import recorded_recipe

        recipe = recorded_recipe(origin, self._recipe)
        if recipe is None:
            return None
        return recipe.build()

    def follow(
        self,
        agent: Agent[Any],
        start: Start,
        *,
        tenant: str | None = None,
        on_busy: Callable[[], int] | None = None,
        events: bool = False,
    ) -> int:
        """Show a run as `kernel run` does, and give the exit status. `start` takes the terminal's approver, if any.

        If another writer holds the session, so that nothing starts, `on_busy` reports that in place of an error.
        With `events`, standard output gets each event as a line of JSON, in place of the answer.
        """
        import traceback

        from seamline.cli._follow import Follower

        with Follower(self.as_json, events) as follower:
            result = follower.follow(start)
            if on_busy and isinstance(result.exception, SessionBusy) and not follower.screen.run_has_started:
                return on_busy()
            if self.debug and result.exception:
                say("".join(traceback.format_exception(result.exception)))

            flags = None
            if agent.wiring.filling("journal"):
                flags = self.flags(tenant or "")
            streamed = None if events else follower.screen.last_reply
            status = report(result, as_json=self.as_json, flags=flags, streamed=streamed)
            secrets = self._unrecorded_options(agent)
            if secrets and flags is not None and result.status in ("paused", "stopped"):
                say(f"Secrets are not stored, so give --set again for: {', '.join(secrets)}")
        if status == 0:
            follower.raise_if_answer_was_lost()
        return status

    def flags(self, tenant: str = "") -> str:
        """The flags that another command needs to find the same journal from any folder, each after a space.

        A run records the rest of its agent.
        """
        recipe = self._recipe
        words = self._journal_flags()
        reads_dotenv = (self._folder / ".env").is_file() and is_trusted(self._folder)
        if recipe.discovered or recipe.personal or reads_dotenv or words:  # an option may be a relative path
            words = ["-C", str(self._folder), *words]
        if recipe.file and not (recipe.discovered or recipe.personal):
            words += ["-f", recipe.file]
        presets = [recipe.preset] if isinstance(recipe.preset, str) else recipe.preset
        for preset in presets or ():
            words += ["--preset", preset]
        if recipe.profile and (recipe.file or recipe.preset):
            words += ["--profile", recipe.profile]
        if recipe.env_file:
            words += ["--env-file", recipe.env_file]
        if tenant:
            words += ["--tenant", tenant]
        return "".join(f" {shlex.quote(word)}" for word in words)

    def _journal_flags(self) -> list[str]:
        """The -p and --set flags that are about the journal, except those that have a secret."""
        from seamline._config.agent_file import short_name, without_secrets
        from seamline._seams.policy import recordable
        from seamline.cli._parts import journal_plugins
        from seamline.cli._sets import parse_set

        stores = {short_name(name): store for name, store in journal_plugins(self._journal_recipe()).items()}
        words = []
        for name in self._recipe.plugins:
            if short_name(name) in stores:
                words += ["-p", name]
        for text in self.sets:
            name, given = parse_set(text).popitem()
            store = stores.get(short_name(name))
            if store and without_secrets(given, recordable(store)) == given:
                words += ["--set", text]
        return words

    def _journal_recipe(self) -> Recipe:
        """The recipe, less a file that is gone and a profile that has no file to be in."""
        from dataclasses import replace

        recipe = self._recipe
        if recipe.file and not os.path.lexists(recipe.file):
            recipe = replace(recipe, file=None, folder=os.path.dirname(recipe.file))
        if not recipe.file and not recipe.preset:
            recipe = replace(recipe, profile=None)
        return recipe

    def _unrecorded_options(self, agent: Agent[Any]) -> list[str]:
        """The options given with --set that the agent's runs leave out of their origin."""
        from seamline.cli._sets import option_paths

        origin = agent.origin or {}
        recorded = set(option_paths(origin.get("options", {})))
        return [path for path in option_paths(self._recipe.options) if path not in recorded]

    @functools.cached_property
    def _recipe(self) -> Recipe:
        from seamline._config.agent_file import Recipe
        from seamline._config.documents import merge
        from seamline.cli._recipes import discover_file, load_environment, with_files_plugins, with_personal_file
        from seamline.cli._sets import parse_set

        recipe = Recipe(
            file=self._absolute(self.file),
            folder=str(self._folder),
            preset=self.preset,
            profile=self.profile,
            model=self.model,
            plugins=list(self.plugins),
            options=merge(*map(parse_set, self.sets)),
            env_file=self._absolute(self.env_file),
        )
        recipe = discover_file(recipe)
        load_environment(recipe)
        return with_files_plugins(with_personal_file(recipe))

    def _with_absolute_file(self, plugin: str) -> str:
        """The argument of -p. Its file, if it has one, starts where the command was typed and not at the agent file."""
        if plugin.endswith(".py"):
            return str(self._absolute(plugin))
        file, _, name = plugin.rpartition(":")
        if file.endswith(".py"):
            return f"{self._absolute(file)}:{name}"
        return plugin

    def _absolute(self, path: str | None) -> str | None:
        if path is None:
            return None
        return str((self._folder / Path(path).expanduser()).resolve())
