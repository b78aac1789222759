"""Moving the data that a plugin keeps to a scratch folder."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol, runtime_checkable

from seamline import ConfigError, Plugin, hooks_of, roles_of

KEEP = "--keep (keep=True)"
STORE_SEAMS = ("journal", "memory_notes", "memory_index")  # an evaluation turns off the hooks on these
_ERASING_SEAMS = ("on_session", "erase_user")  # a plugin that keeps data has a hook to erase it
# By role: the option that says where such a plugin keeps its data.
_PLACES = {"memory": "folder", "graph": "cache_path"}
# These record what really happens in a sample, such as spending, or keep nothing that a sample may change.
_REAL = {"audit", "budget", "checkpoints", "workspace", "mcp", "schedules", "chat"}
_MARK = "_evaluated_in"


@runtime_checkable
class Evaluable(Protocol):
    """A plugin that says how to keep an evaluation out of its real store."""

    def for_evaluation(self, folder: Path) -> Plugin:
        """A copy that keeps its data in `folder`, which exists, or `self` if samples should use the real store.

        It is called for each sample, possibly on a copy that it has returned before.
        """


def in_scratch(plugin: Plugin, folder: Path) -> Plugin:
    """A copy whose data is in `folder`, or the plugin itself if it needs none. Raises ConfigError if it cannot be."""
    if vars(plugin).get(_MARK) == folder:
        return plugin
    if isinstance(plugin, Evaluable):
        copy = plugin.for_evaluation(_own_folder(plugin, folder))
        if not isinstance(copy, Plugin):
            raise ConfigError(f"{type(plugin).__name__}.for_evaluation must return a plugin, not {copy!r:.80}.")
    elif options := _path_options(plugin):
        copy = plugin.model_copy(update={option: _own_folder(plugin, folder) / option for option in options})
    elif _keeps_data(plugin):
        raise ConfigError(
            f"The plugin {type(plugin).__name__} keeps data, and samples would write to its real store. Give it a "
            f"method for_evaluation(folder), leave it out, or give it a store that you can spare and use {KEEP}."
        )
    else:
        return plugin
    if copy is not plugin:
        vars(copy)[_MARK] = folder
    return copy


def _own_folder(plugin: Plugin, folder: Path) -> Path:
    """Plugins that stand in for one another share it, as they would share the real store."""
    roles = sorted(roles_of(plugin) & _PLACES.keys())
    own = folder / (roles[0] if roles else type(plugin).__name__)
    own.mkdir(exist_ok=True)
    return own


def _path_options(plugin: Plugin) -> list[str]:
    """The options that say where its data is, if they are all paths."""
    fields, roles = type(plugin).model_fields, roles_of(plugin)
    if roles & _PLACES.keys():
        return [_PLACES[role] for role in roles & _PLACES.keys() if _PLACES[role] in fields]
    if not _keeps_data(plugin):
        return []
    named = list(getattr(plugin, "storage_options", tuple)())
    are_paths = all(name in fields and fields[name].annotation in (Path, Path | None) for name in named)
    return named if are_paths else []


def _keeps_data(plugin: Plugin) -> bool:
    roles, seams = roles_of(plugin), {hook.seam for hook in hooks_of(plugin)}
    if roles & _REAL or not seams.isdisjoint(STORE_SEAMS):
        return False
    return "memory" in roles or not seams.isdisjoint(_ERASING_SEAMS)
