"""The agent as commands have changed it."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seamline import Agent, ConfigError, Plugin, hookimpl
from seamline.cli import AgentOptions
from seamline.journal import Journal


@dataclass(frozen=True)
class Variant:
    """Changes on top of the flags that the chat was started with."""

    flags: AgentOptions
    model: str | None = None
    profile: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def changed(self, model: str | None, profile: str | None, options: Mapping[str, Any] | None) -> Variant:
        """A new profile brings its own model, unless one is given with it."""
        if not model and not profile:
            model = self.model
        return Variant(self.flags, model, profile or self.profile, {**self.options, **(options or {})})

    def agent(self) -> Agent[Any]:
        """Built from flags, and not cloned, so that its runs record an origin from which any process can rebuild it."""
        flags = self.flags
        return AgentOptions(
            file=flags.file,
            preset=flags.preset,
            profile=self.profile or flags.profile,
            model=self.model or flags.model,
            plugins=flags.plugins,
            sets=[*flags.sets, *_assignments(self.options)],
            env_file=flags.env_file,
            as_json=False,
            debug=flags.debug,
        ).agent()


def _assignments(options: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={json.dumps(value, ensure_ascii=False)}"


class ChatJournal(Plugin):
    """Give a rebuilt agent the sessions that the chat has in memory."""

    kept: Journal

    @hookimpl
    def journal(self) -> Journal:
        return self.kept


async def check_model(agent: Agent[Any]) -> None:
    prefix, _, name = (agent.model or "").partition(":")
    providers = await agent.providers()
    if prefix not in providers:
        raise ConfigError(f"Nothing serves the prefix '{prefix}'. Write PREFIX:NAME; /provider lists them.")
    providers[prefix].check(name)


@contextmanager
def modules_forgotten(folder: Path) -> Iterator[None]:
    """Have the modules and packages that lie directly in a folder imported afresh. An error brings the old back."""
    forgotten = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if file and name != "__main__" and Path(file).is_relative_to(folder):
            top = Path(file).relative_to(folder).parts[0].removesuffix(".py")
            # The name rules out what is installed below the folder, as in a virtual environment.
            if name.partition(".")[0].partition("@")[0] == top:
                forgotten[name] = sys.modules.pop(name)
    try:
        yield
    except BaseException:
        sys.modules.update(forgotten)
        raise
