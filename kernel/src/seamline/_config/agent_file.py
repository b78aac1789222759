"""From an agent file, its preset and the command line's flags to an agent."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from seamline._agent.agent import Agent, Provenance
from seamline._config.documents import Layer, checked, expand, merge, preset_layers, read
from seamline._seams import discovery
from seamline._seams.markers import hooks_of, seams_of
from seamline._seams.plugin import Plugin
from seamline._seams.policy import MASK, recordable
from seamline._seams.resolution import configure, plugin_class
from seamline._seams.specs import KernelSeams
from seamline._values.errors import ConfigError, suggest
from seamline._values.json_values import map_text


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        error.add_note(f"in {place}")
        raise


_loading: ContextVar[tuple[Recipe, ...]] = ContextVar("seamline_loading", default=())


def agent_folder() -> Path:
    """Where an option's relative path starts: the folder of the agent file being loaded, else the current one."""
    return recipes[-1]._folder if (recipes := _loading.get()) else Path.cwd()


def load(source: object, folder: str | os.PathLike[str] | None) -> Agent[Any]:
    base = Path(folder or agent_folder()).resolve()
    if isinstance(source, str) and ":" in source and not source.endswith(".toml"):
        if not isinstance(agent := discovery.import_object(source, base), Agent):
            raise ConfigError(f"'{source}' is {agent!r:.80}, not an Agent.")
        return agent
    table = dict(source) if isinstance(source, Mapping) else {"file": source}
    if not isinstance(file := table.pop("file", ""), str | os.PathLike):
        raise ConfigError(f"{file!r:.80} is not an agent. Give an Agent, a file's path, module:name or a table.")
    table = checked(map_text(table, lambda text: getattr(text, "written", text)), "An agent's table")
    return Recipe(str((base / Path(file).expanduser()).resolve()) if file else None, str(base)).build(table)


@dataclass
class Recipe:
    """All that builds an agent. As JSON, without its secrets, it is the `origin` that runs record."""

    file: str | None = None
    folder: str | None = None
    preset: str | None = None  # in place of a file
    profile: str | None = None
    model: str | None = None
    plugins: list[str] = field(default_factory=list)
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    output_type: dict[str, Any] | None = None
    env_file: str | None = None
    discovered: bool = False  # the file was not named, so it rests on its folder being trusted

    def build(self, child: dict[str, Any] | None = None) -> Agent[Any]:
        """`child` is the table that names an agent inside another's options. Such an agent has no defaults."""
        files = [recipe.file for recipe in _loading.get() if recipe.file]
        if self.file in files:
            loop = " -> ".join(Path(file).name for file in [*files[files.index(self.file) :], self.file])
            raise ConfigError(f"Agent files include each other: {loop}. Take one of them out of the loop.")
        token = _loading.set((*_loading.get(), self))
        try:
            return self._build(child)
        finally:
            _loading.reset(token)

    def _build(self, child: dict[str, Any] | None) -> Agent[Any]:
        document, listed = _merged(layers := self._layers(child))
        tables = document.pop("plugins")
        plugins = _displace({name: self._plugin(name, table) for name, table in tables.items()}, listed)
        with _at(self._place):
            document["tools"] = [discovery.import_object(item, self._folder) for item in document.get("tools", ())]
            if isinstance(output_type := self.output_type or document.get("output_type"), str):
                output_type = discovery.import_object(output_type, self._folder)
            defaults = child is None and "model" not in document
            chosen = self.model or (os.environ.get("SEAMLINE_MODEL") if defaults else None)
            model = chosen or str(expand(document.get("model", ""))) or None
            model = model or (discovery.plugin_for("local") if child is None else None)
            document |= {"model": model, "output_type": output_type, "plugins": plugins.values()}
            document.setdefault("name", Path(self.file or "agent").stem)
            recorded = {name.rpartition(":")[2]: recordable(plugin) for name, plugin in plugins.items()}
            safe = {k: _without_secrets(v, recorded.get(k.rpartition(":")[2])) for k, v in self.options.items()}
            origin = {**vars(self), "folder": str(self._folder), "options": safe, "model": chosen}
            document["_provenance"] = Provenance(
                origin={key: value for key, value in origin.items() if value},
                is_exact=child is None,
                option_sources={id(plugin): _sources(name, layers) for name, plugin in plugins.items()},
            )
            return Agent(**document, folder=self._folder)

    def build_journal(self) -> Agent[Any]:
        """An agent with the journal alone, which works though the rest of the file would not."""
        document, listed = _merged(self._layers())
        stores, problems = {}, []
        for name, table in document["plugins"].items():
            try:
                if any(hook.seam == "journal" for hook in hooks_of(plugin_class(name, self._folder))):
                    stores[name] = self._plugin(name, table)
            except ConfigError as error:
                problems.append((name, error))
        for name, problem in problems:
            if not stores.keys() & listed and (name in listed or not stores):
                raise problem  # it may be the journal
        return Agent(plugins=_displace(stores, listed).values(), folder=self._folder)

    def build_plugin(self, name: str) -> Plugin | None:
        table = _merged(self._layers())[0]["plugins"].get(name)
        return None if table is None else self._plugin(name, table)

    @property
    def _place(self) -> str:
        return self.file or ("an agent's table" if _loading.get()[1:] else "the command line")

    @property
    def _folder(self) -> Path:
        return Path(self.file).parent if self.file else Path(self.folder or ".").resolve()

    def _layers(self, child: dict[str, Any] | None = None) -> list[Layer]:
        """Presets, file, profile and flags: each overrides those before it."""
        default = self.preset or ("default" if "default" in discovery.installed("presets") else None)
        own: dict[str, Any] = read(Path(self.file)) if self.file else {"preset": default if child is None else None}
        own = merge(own, child or {})
        with _at(self._place):
            layers = [*preset_layers(own.pop("preset", None)), (Path(self.file or "").name, own)]
            profiles: dict[str, Any] = reduce(merge, [layer.pop("profiles", {}) for _, layer in layers])
            if self.profile is not None:
                if self.profile not in profiles:
                    raise ConfigError(f"There is no profile '{self.profile}'. {suggest(self.profile, profiles)}")
                layers.append((f"profile {self.profile}", profiles[self.profile]))
        layers.append(("-p", {"plugins": {name: {"enabled": True} for name in self.plugins}}))
        paths = {name.rpartition(":")[2]: name for _, layer in layers for name in layer.get("plugins", ())}
        return [*layers, ("--set", {"plugins": {paths.get(name, name): given for name, given in self.options.items()}})]

    def _plugin(self, name: str, table: Mapping[str, Any]) -> Plugin:
        written = {key: value for key, value in table.items() if key != "enabled"}
        place = f"[plugins.{name}] of {self.file}" if self.file and name not in self.plugins else self._place
        with _at(place + ", or in --set" * (place != "the command line" and name.rpartition(":")[2] in self.options)):
            plugin = configure(plugin_class(name, self._folder), map_text(written, expand))
        plugin.__dict__["_written"] = written
        return plugin


def _merged(layers: Sequence[Layer]) -> tuple[dict[str, Any], set[str]]:
    """One document with the enabled plugins, and the names of those that the user listed."""
    document: dict[str, Any] = reduce(merge, [layer for _, layer in layers])
    for name, table in document["plugins"].items():
        if not isinstance(table.get("enabled", True), bool):
            raise ConfigError(f"Plugin '{name}': enabled is true or false, without quotes.")
    document["plugins"] = {name: table for name, table in document["plugins"].items() if table.get("enabled", True)}
    own = [layer for source, layer in layers[:-1] if not source.startswith("preset ")]
    return document, {name for layer in own for name in layer.get("plugins", ())}


def _sources(plugin: str, layers: Sequence[Layer]) -> dict[str, str]:
    """By option, the layers that set it. Under "enabled", the layer that enabled the plugin."""
    found: dict[str, str] = {}
    for source, table in [
        (source, layer["plugins"][plugin]) for source, layer in layers if plugin in layer.get("plugins", ())
    ]:
        for key, value in table.items():
            if key != "enabled":
                found[key] = f"{found[key]} and {source}" if key in found and isinstance(value, dict) else source
        if table.get("enabled") is False:
            found.pop("enabled", None)
        else:
            found.setdefault("enabled", source)
    return found


def _displace(plugins: dict[str, Plugin], listed: set[str]) -> dict[str, Plugin]:
    """A listed plugin takes an exclusive seam from a preset's."""
    exclusive = {seam.name for seam in seams_of(KernelSeams) if seam.mode == "exclusive"}
    filled = {name: exclusive & {hook.seam for hook in hooks_of(plugin)} for name, plugin in plugins.items()}
    taken = {seam for name in listed for seam in filled.get(name, ())}
    return {name: plugin for name, plugin in plugins.items() if name in listed or not filled[name] & taken}


def _without_secrets(given: Mapping[str, Any], recorded: Any) -> dict[str, Any]:
    recorded = recorded if isinstance(recorded, dict) else {}
    return {
        key: _without_secrets(value, recorded.get(key)) if isinstance(value, dict) else value
        for key, value in given.items()
        if key == "enabled" or isinstance(value, dict) or (key in recorded and MASK not in str(recorded[key]))
    }
