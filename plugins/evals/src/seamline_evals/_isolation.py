"""Keeping a sample out of the user's journal and memory, and out of the other samples'."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from seamline import Agent, CallNext, ConfigError, Plugin, Run, hookimpl
from seamline.journal import Journal, MemoryJournal

_STORES = ("journal", "memory_notes", "memory_index")


class ScratchJournal(Plugin):
    """A journal of the agent's own. A clone would otherwise share the in-memory one of its source."""

    store: MemoryJournal = Field(default_factory=MemoryJournal, exclude=True)

    @hookimpl
    def journal(self) -> Journal:
        return self.store


class ScratchMemory(Plugin):
    """Refuses a child whose memory could not be moved, since code holds its agent and no option does."""

    folder: Path

    @hookimpl(inherit=True, tryfirst=True)
    async def wrap_run(self, run: Run, call_next: CallNext) -> Any:
        if (memory := run.agent.plugins.get("memory")) and getattr(memory, "folder", self.folder) != self.folder:
            problem = f"The child '{run.agent.name}' would write to your memory."
            raise ConfigError(f"{problem} Give it another memory folder, and allow that with --keep (keep=True).")
        return await call_next()


def isolated(agent: Agent[Any], folder: Path) -> Agent[Any]:
    """The agent with no stored journal, and with an empty memory in `folder`."""
    return agent.clone(plugins=[*_plugins(agent, folder), ScratchJournal(), ScratchMemory(folder=folder)])


def remembers(agent: Agent[Any]) -> bool:
    """Whether it, or an agent in its plugins' options, has a memory."""
    return _moved(agent, Path()) is not agent


def _plugins(agent: Agent[Any], folder: Path) -> list[Plugin]:
    return [
        plugin.model_copy(update={"folder": folder}) if name == "memory" else _moved(plugin, folder)
        for name, plugin in agent.plugins.items()
        if name not in ("agent", "output") and not any(hasattr(type(plugin), seam) for seam in _STORES)
    ]


def _moved(value: Any, folder: Path) -> Any:
    """An option's value, with the memory of any agent in it moved. What holds none stays the same object."""
    if isinstance(value, Agent):
        plugins = _plugins(value, folder)
        known = set(map(id, value.plugins.values()))
        return value if all(id(plugin) in known for plugin in plugins) else value.clone(plugins=plugins)
    if isinstance(value, BaseModel):
        fields = {name: getattr(value, name, None) for name in type(value).model_fields}
        return value if (moved := _moved(fields, folder)) is fields else value.model_copy(update=moved)
    if type(value) in (dict, list, tuple):
        old = list(value.values() if isinstance(value, dict) else value)
        new = [_moved(item, folder) for item in old]
        if any(a is not b for a, b in zip(old, new, strict=True)):
            return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
    return value
