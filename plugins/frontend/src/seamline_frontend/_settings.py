"""Showing and changing the model and the modes, for every front end that can rebuild its agent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import anyio

from seamline import Agent, ConfigError, SeamlineError
from seamline.cli import installed
from seamline_frontend._content import Content, Table
from seamline_frontend._formats import problem
from seamline_frontend._handle import Handle
from seamline_frontend._seams import Modes

LISTING_SECONDS = 10


async def list_models(agent: Agent[Any], seconds: float = LISTING_SECONDS) -> list[str]:
    """The full names of the models that an open agent's provider lists. Raises SeamlineError if it cannot."""
    prefix = (agent.model or "").partition(":")[0]
    provider = (await agent.providers()).get(prefix)
    if provider is None:
        return []
    with anyio.move_on_after(seconds):
        return [f"{prefix}:{name}" for name in await provider.list_models()]
    raise SeamlineError(f"{prefix} did not list its models within {seconds} s.")


async def model_command(chat: Handle, text: str) -> str:
    """Show the model and its provider's others, or change it."""
    agent = chat.agent
    if not text:
        try:
            others = [f"  {name}" for name in await list_models(agent)]
        except SeamlineError as error:
            others = [f"The provider's models cannot be listed: {problem(error)}"]
        return "\n".join([f"The model is {agent.model}.", *others])
    prefixes = {*await agent.providers(), *installed("models"), *installed("plugins")}
    if ":" not in text and text not in prefixes:
        text = f"{(agent.model or '').partition(':')[0]}:{text}"
    await chat.reconfigure(model=text)
    return f"The model is now {chat.agent.model}."


async def mode_command(chat: Handle, text: str, modes: Mapping[str, Modes]) -> Content:
    """Show the `modes` of `Extensions` or, given "[PLUGIN] MODE", change one."""
    if not modes:
        raise ConfigError("No plugin of this agent has modes. Start with -p workspace or -p permissions.")
    if not text:
        rows = []
        for plugin, offered in modes.items():
            for name, meaning in offered.choices.items():
                mark = "*" if name == offered.current else " "
                rows.append((plugin, f"{mark} {name}", meaning))
        return Table(rows)
    *named, wanted = text.split()
    owners = [plugin for plugin, offered in modes.items() if wanted in offered.choices and named in ([], [plugin])]
    if len(owners) != 1:
        listed = "; ".join(f"{plugin}: {', '.join(offered.choices)}" for plugin, offered in modes.items())
        raise ConfigError(f"'{text:.80}' is not one mode of this agent. Write /mode [PLUGIN] MODE, from {listed}.")
    plugin = owners[0]
    await chat.reconfigure(options={f"{plugin}.{modes[plugin].option}": wanted})
    return f"The mode of {plugin} is now {wanted}."
