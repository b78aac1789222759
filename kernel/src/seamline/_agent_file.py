"""From an agent file, its preset and the command line's flags to an agent."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from seamline import _discovery as discovery
from seamline._agent import Agent
from seamline._errors import ConfigError
from seamline._files import read_text
from seamline._plugin import Plugin, option_problems
from seamline._policy import MASK, recordable
from seamline._records import map_text
from seamline._seams import KernelSeams
from seamline._wiring import active_hooks, configure, plugin_class


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True, hide_input_in_errors=True)

    preset: str | None = None
    name: str | None = None
    model: str | None = None
    instructions: str | list[str] | None = None
    max_turns: int | None = None
    max_parallel_calls: int | None = None
    shutdown_grace: float | None = None
    output_type: str | dict[str, Any] | None = None
    output_repairs: int | None = None
    settings: dict[str, Any] = {}
    tools: list[str] = []
    plugins: dict[str, dict[str, Any]] = {}


def _read(path: Path) -> dict[str, Any]:
    try:
        return _Document.model_validate(tomllib.loads(read_text(path))).model_dump(exclude_unset=True)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise ConfigError(f"{path}: {option_problems(error, _Document)}") from None


def _preset(name: str | None, within: Sequence[str] = ()) -> dict[str, Any]:
    """A preset's entry point gives the path of its agent file, which may name a preset in turn."""
    if name is None:
        return {}
    if name in within:
        raise ConfigError(f"Presets include each other: {' -> '.join([*within, name])}.")
    document = _read(Path(discovery.load("presets", name)))
    return merge(_preset(document.pop("preset", None), [*within, name]), document)


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge, and anything else is replaced."""
    tables = {key for key, value in over.items() if isinstance(value, dict) and isinstance(base.get(key), dict)}
    return {**base, **over, **{key: merge(base[key], over[key]) for key in tables}}


def _expand(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        escape, name, default = match.groups()
        if escape:
            return match[0][1:]
        if name not in os.environ and default is None:
            raise ConfigError(f"The environment variable {name} is not set. Set it, or write ${{{name}:-DEFAULT}}.")
        return os.environ.get(name) or default or ""

    return re.sub(r"(\$)?\$\{(\w+)(?::-([^}]*))?\}", value, text)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        error.add_note(f"in {place}")
        raise


@dataclass
class Recipe:
    """All that builds an agent. As JSON, without its secrets, it is the `origin` that runs record."""

    file: str | None = None
    folder: str | None = None
    preset: str | None = None  # in place of a file
    model: str | None = None
    plugins: list[str] = field(default_factory=list)
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    output_type: dict[str, Any] | None = None
    env_file: str | None = None
    discovered: bool = False  # the file was not named, so it rests on its folder being trusted

    def build(self) -> Agent[Any]:
        document, listed = self._document()
        tables = document.pop("plugins")
        plugins = _displace({name: self._plugin(name, table) for name, table in tables.items()}, listed)
        with _at(self.file or "the command line"):
            document["tools"] = [discovery.import_object(item, self._folder) for item in document.get("tools", ())]
            if isinstance(output_type := self.output_type or document.get("output_type"), str):
                output_type = discovery.import_object(output_type, self._folder)
            chosen = self.model or (None if "model" in document else os.environ.get("SEAMLINE_MODEL"))
            model = chosen or _expand(document.get("model", "")) or discovery.plugin_for("local")
            document |= {"model": model, "output_type": output_type, "plugins": plugins.values()}
            document.setdefault("name", Path(self.file or "agent").stem)
            agent: Agent[Any] = Agent(**document, folder=self._folder)
        recorded = {name.rpartition(":")[2]: recordable(plugin) for name, plugin in plugins.items()}
        safe = {k: _without_secrets(v, recorded.get(k.rpartition(":")[2])) for k, v in self.options.items()}
        origin = {**vars(self), "folder": str(self._folder), "options": safe, "model": chosen}
        agent._rebuildable = True
        agent.__dict__["origin"] = {key: value for key, value in origin.items() if value}
        return agent

    def build_journal(self) -> Agent[Any]:
        """An agent with the journal alone, which works though the rest of the file would not."""
        document, listed = self._document()
        stores, problems = {}, []
        for name, table in document["plugins"].items():
            try:
                if hasattr(plugin_class(name, self._folder), "journal"):
                    stores[name] = self._plugin(name, table)
            except ConfigError as error:
                problems.append((name, error))
        for name, problem in problems:
            if not stores.keys() & listed and (name in listed or not stores):
                raise problem  # it may be the journal
        return Agent(plugins=_displace(stores, listed).values(), folder=self._folder)

    @property
    def _folder(self) -> Path:
        return Path(self.file).parent if self.file else Path(self.folder or ".").resolve()

    def _document(self) -> tuple[dict[str, Any], set[str]]:
        """Preset, file and flags merged, and the names of the plugins that are not the preset's alone."""
        default = {"preset": self.preset or ("default" if "default" in discovery.installed("presets") else None)}
        own: dict[str, Any] = _read(Path(self.file)) if self.file else default
        own["plugins"] = merge(own.get("plugins", {}), {name: {"enabled": True} for name in self.plugins})
        with _at(self.file or "the command line"):
            document = merge(_preset(own.pop("preset", None)), own)
        tables = document["plugins"]
        for name, options in self.options.items():
            name = next((known for known in tables if known.endswith(f":{name}")), name)
            tables = merge(tables, {name: options})
        for name, table in tables.items():
            if not isinstance(table.get("enabled", True), bool):
                raise ConfigError(f"Plugin '{name}': enabled is true or false, without quotes.")
        document["plugins"] = {name: table for name, table in tables.items() if table.get("enabled", True)}
        return document, set(own["plugins"])

    def _plugin(self, name: str, table: Mapping[str, Any]) -> Plugin:
        written = {key: value for key, value in table.items() if key != "enabled"}
        with _at(f"[plugins.{name}] of {self.file}" if self.file and name not in self.plugins else "the command line"):
            plugin = configure(plugin_class(name, self._folder), map_text(written, _expand))
        plugin.__dict__["_written"] = written
        return plugin


def _displace(plugins: dict[str, Plugin], listed: set[str]) -> dict[str, Plugin]:
    """A listed plugin takes an exclusive seam from a preset's."""
    exclusive = {name for name, spec in vars(KernelSeams).items() if getattr(spec, "seamline_mode", "") == "exclusive"}
    filled = {name: exclusive & {seam for seam, _, _ in active_hooks(plugin)} for name, plugin in plugins.items()}
    taken = {seam for name in listed for seam in filled.get(name, ())}
    return {name: plugin for name, plugin in plugins.items() if name in listed or not filled[name] & taken}


def _without_secrets(given: Mapping[str, Any], recorded: Any) -> dict[str, Any]:
    recorded = recorded if isinstance(recorded, dict) else {}
    return {
        key: _without_secrets(value, recorded.get(key)) if isinstance(value, dict) else value
        for key, value in given.items()
        if key == "enabled" or isinstance(value, dict) or (key in recorded and MASK not in str(recorded[key]))
    }
