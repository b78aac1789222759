"""From an agent file, its preset and the command line's flags to an agent."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seamline._agent.agent import Agent, Provenance
from seamline._config.documents import (
    Layer,
    Table,
    checked,
    expand,
    flatten,
    listed_plugins,
    merge,
    option_sources,
    preset_layers,
    read_document,
    stray_agent_keys,
)
from seamline._config.personal import providers_in, read_personal
from seamline._seams import discovery
from seamline._seams.markers import hooks_of, seams_of
from seamline._seams.plugin import Plugin, roles_of
from seamline._seams.policy import MASK, recordable
from seamline._seams.resolution import configure, plugin_class
from seamline._seams.specs import KernelSeams
from seamline._values.errors import ConfigError, suggest
from seamline._values.json_values import map_text

# The recipes that are being built, outermost first. There are several when a plugin's options name other agents.
_loading: ContextVar[tuple[Recipe, ...]] = ContextVar("seamline_loading", default=())


def agent_folder() -> Path:
    """The folder where an option's relative path starts: that of the agent file being loaded, else the current one."""
    recipes = _loading.get()
    if recipes:
        return recipes[-1].base_folder
    return Path.cwd()


def load(source: object, folder: str | os.PathLike[str] | None) -> Agent[Any]:
    """See `Agent.load`."""
    base = Path(folder or agent_folder()).resolve()
    if isinstance(source, str) and ":" in source and not source.endswith(".toml"):
        agent = discovery.import_object(source, base)
        if not isinstance(agent, Agent):
            raise ConfigError(f"'{source}' is {agent!r:.80}, not an Agent.")
        return agent
    if not isinstance(source, Mapping):
        source = {"file": source}
    table = dict(source)
    file = table.pop("file", "")
    if not isinstance(file, str | os.PathLike):
        raise ConfigError(f"{file!r:.80} is not an agent. Give an Agent, a file's path, module:name or a table.")
    # The outer file has expanded the table's variables. Take them as written, so that they are recorded that way.
    table = map_text(table, lambda text: getattr(text, "written", text))
    recipe = Recipe(folder=str(base))
    if file:
        recipe.file = str((base / Path(file).expanduser()).resolve())
    return recipe.build(checked(table, "An agent's table"))


@dataclass
class Recipe:
    """All that builds an agent. As JSON, without its secrets, it is the `origin` that runs record."""

    file: str | None = None
    folder: str = "."  # used only when there is no file, or it is `personal`
    preset: str | list[str] | None = None  # in place of a file
    profile: str | None = None
    model: str | None = None
    plugins: list[str] = field(default_factory=list)  # from -p
    options: dict[str, Table] = field(default_factory=dict)  # from --set
    output_type: Table | None = None
    env_file: str | None = None
    discovered: bool = False  # the file was not named, so it rests on its folder being trusted
    personal: bool = False  # the file is the user's own, which works in `folder`
    defaults: str | None = None  # the user's own file, which gives a model to an agent that names none

    @property
    def base_folder(self) -> Path:
        """Where relative paths and import paths start."""
        if self.file and not self.personal:
            return Path(self.file).parent
        return Path(self.folder).resolve()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Meanwhile, `agent_folder` is this recipe's folder."""
        outer = _loading.get()
        files = [recipe.file for recipe in outer if recipe.file]
        if self.file in files:
            chain = " -> ".join(Path(file).name for file in [*files, self.file])
            raise ConfigError(f"Agent files include each other: {chain}. Remove one of those references.")
        _loading.set((*outer, self))
        try:
            yield
        finally:
            _loading.set(outer)

    def build(self, child: Table | None = None) -> Agent[Any]:
        """The agent. `child` is the table that names one inside another's options. Such an agent has no defaults."""
        with self.loading():
            layers = self.layers(child)
            arguments = flatten(layers)
            with _errors_in(self._place):
                _refuse_several_missing(arguments["plugins"])
            plugins = {name: self.plugin(name, options) for name, options in arguments["plugins"].items()}
            plugins = without_displaced(plugins, layers)
            arguments["plugins"] = plugins.values()

            # A model that does not come from the file is recorded, since the process that resumes may not have it.
            chosen_model = self.model
            uses_default = child is None and "model" not in arguments
            if uses_default:
                chosen_model = self._default_model()
            arguments["_provenance"] = Provenance(
                origin=self._origin(chosen_model, plugins, uses_default),
                is_exact=child is None,
                option_sources={id(plugin): option_sources(name, layers) for name, plugin in plugins.items()},
            )

            folder = self.base_folder
            with _errors_in(self._place):
                arguments["model"] = chosen_model or str(expand(arguments.get("model", ""))) or None
                if child is None and not arguments["model"]:
                    arguments["model"] = discovery.plugin_for("local")
                arguments["tools"] = [discovery.import_object(path, folder) for path in arguments.get("tools", ())]
                output_type = self.output_type or arguments.get("output_type")
                if isinstance(output_type, str):
                    output_type = discovery.import_object(output_type, folder)
                arguments["output_type"] = output_type
                arguments.setdefault("name", Path(self.file or "agent").stem)
                return Agent(**arguments, folder=folder)

    def layers(self, child: Table | None = None) -> list[Layer]:
        """The presets, the file, the profile and the flags. Each overrides those before it."""
        own: Table = {"preset": self.preset}
        if self.file:
            own = read_personal(self.file) if self.personal else read_document(self.file)
        elif child is None and "default" in discovery.installed("presets"):
            own["preset"] = self.preset or "default"
        own = merge(own, child or {})

        with _errors_in(self._place):
            layers = preset_layers(own.pop("preset", None))
            layers.append(Layer(Path(self.file or "").name, own))
            profiles = merge(*[layer.document.pop("profiles", {}) for layer in layers])
            if self.profile is not None:
                if self.profile not in profiles:
                    raise ConfigError(f"There is no profile '{self.profile}'. {suggest(self.profile, profiles)}")
                layers.append(Layer(f"profile {self.profile}", profiles[self.profile]))

        if not any("model" in layer.document for layer in layers):
            layers += self._default_providers(listed_plugins(layers))
        layers.append(Layer("-p", {"plugins": {name: {"enabled": True} for name in self.plugins}}))
        full_names = {short_name(name): name for layer in layers for name in layer.document.get("plugins", ())}
        for name, options in self.options.items():
            layers.append(Layer("--set", {"plugins": {full_names.get(name, name): options}}))
        return layers

    def has_model(self) -> bool:
        """Whether anything names a model, so that it does not fall back on `local`."""
        return bool("model" in flatten(self.layers()) or self._default_model())

    def _default_model(self) -> str | None:
        """The model of an agent whose file and presets name none."""
        return self.model or os.environ.get("SEAMLINE_MODEL") or str(expand(self._defaults().get("model", ""))) or None

    def _defaults(self) -> Table:
        if self.defaults and os.path.isfile(self.defaults):
            return read_personal(self.defaults)
        return {}

    def _default_providers(self, listed: set[str]) -> list[Layer]:
        """The user's settings for the provider of their model, unless the agent has its own or uses another."""
        defaults = self._defaults()
        prefix = str(expand(defaults.get("model", ""))).partition(":")[0]
        if not prefix or prefix != (self._default_model() or "").partition(":")[0]:
            return []
        taken = {short_name(name) for name in [*listed, *self.plugins] if ":" in name} | listed
        tables = {name: table for name, table in providers_in(defaults).items() if short_name(name) not in taken}
        return [Layer("your agent.toml", {"plugins": tables})]

    def plugin(self, name: str, options: Table) -> Plugin:
        """One plugin with its options. Call it inside `loading`."""
        place = self._place
        if self.file and name not in self.plugins:
            place = f"[plugins.{name}] of {place}"
        if self.file and short_name(name) in self.options:
            place += ", or in --set"
        with _errors_in(place):
            cls = plugin_class(name, self.base_folder)
            try:
                plugin = configure(cls, map_text(options, expand))
            except ConfigError as error:
                stray = stray_agent_keys(options, cls.model_fields)
                if stray and self.file:
                    error.add_note(f"If '{stray[0]}' is meant for the agent, move it above the file's first table")
                raise
        plugin.__dict__["_written"] = options  # so that runs record `${NAME}`, and not its value
        return plugin

    def _origin(self, model: str | None, plugins: dict[str, Plugin], uses_default: bool) -> Table:
        recorded = {short_name(name): recordable(plugin) for name, plugin in plugins.items()}
        options = {name: without_secrets(given, recorded.get(short_name(name))) for name, given in self.options.items()}
        origin = {**vars(self), "folder": str(self.base_folder), "options": options, "model": model}
        if not uses_default:
            del origin["defaults"]
        return {key: value for key, value in origin.items() if value}

    @property
    def _place(self) -> str:
        """What an error message calls the source of this agent."""
        if len(_loading.get()) > 1:
            return self.file or "an agent's table"
        return self.file or "the command line"


@contextmanager
def _errors_in(place: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        error.add_note(f"in {place}")
        raise


def _refuse_several_missing(plugins: Table) -> None:
    """Name them all, so that one command installs them. A single one has its own error, which suggests a spelling."""
    known = discovery.installed("plugins")
    missing = [name for name in plugins if name not in known and ":" not in name and not name.endswith(".py")]
    if len(missing) > 1:
        raise ConfigError(f"The plugins {', '.join(missing)} are not installed. {discovery.how_to_install(*missing)}")


def short_name(plugin: str) -> str:
    """What `--set` may call a plugin: "RefundLimit" for "shop:RefundLimit"."""
    return plugin.rpartition(":")[2]


def without_displaced(plugins: dict[str, Plugin], layers: list[Layer]) -> dict[str, Plugin]:
    """The plugins, less those of a preset whose role or exclusive seam is taken by a later preset's or the user's."""
    for index in reversed(range(sum(layer.is_preset for layer in layers))):
        plugins = _displace(plugins, listed_plugins(layers[index + 1 :]))
    return plugins


def _displace(plugins: dict[str, Plugin], listed: set[str]) -> dict[str, Plugin]:
    taken: set[str] = set()
    for name in listed & plugins.keys():
        taken |= roles_of(plugins[name]) | _exclusive_places(plugins[name])
    kept = {}
    for name, plugin in plugins.items():
        # Not all of `roles_of`: two plugins that merely share a base class do not stand in for each other.
        places = {short_name(name), *plugin.provides, *_exclusive_places(plugin)}
        if name in listed or taken.isdisjoint(places):
            kept[name] = plugin
    return kept


def _exclusive_places(plugin: Plugin) -> set[str]:
    """What the plugin fills, of the things that an agent has only one of: the exclusive seams, and the loop."""
    exclusive = {seam.name for seam in seams_of(KernelSeams) if seam.mode == "exclusive"}
    filled = {hook.seam for hook in hooks_of(plugin)}
    return (exclusive & filled) | (roles_of(plugin) & {"loop"})


def without_secrets(given: Table, recorded: Any) -> Table:
    """The given options, less those that are masked or left out in the plugin's `recorded` form."""
    if not isinstance(recorded, dict):
        recorded = {}
    safe = {}
    for key, value in given.items():
        if isinstance(value, dict):
            safe[key] = without_secrets(value, recorded.get(key))
        elif key == "enabled" or MASK not in str(recorded.get(key, MASK)):
            safe[key] = value
    return safe
