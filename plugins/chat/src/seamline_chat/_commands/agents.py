"""Commands that show or change the agent, and what it is sent."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from rich.console import Group, RenderableType

from seamline import Agent, ConfigError, Image, SeamlineError, hooks_of, suggest
from seamline.cli import installed, load_installed
from seamline_chat._state import ChatState
from seamline_chat._wording import plain, short, table
from seamline_frontend import Content, list_models, mode_command, model_command, problem

MAX_IMAGES = 20
MAX_IMAGE_BYTES = 20_000_000


async def _offer(agent: Agent[Any]) -> str:
    try:
        return "".join(f"\n  {name}" for name in await list_models(agent))
    except SeamlineError as error:
        return f"\nThe provider's models cannot be listed: {problem(error)}"


async def _prefixes(state: ChatState) -> list[str]:
    found = {*await state.agent.providers(), *installed("models")}
    for name in installed("plugins"):
        with suppress(ConfigError):
            if any(hook.seam == "models" for hook in hooks_of(load_installed("plugins", name))):
                found.add(name)
    return sorted(found)


async def provider(state: ChatState, text: str) -> str:
    """Show the providers, or change to one."""
    if not text:
        known = await _prefixes(state)
        return f"The provider is {(state.agent.model or 'none').partition(':')[0]}. Installed: {', '.join(known)}."
    prefix, _, name = text.replace(":", " ", 1).partition(" ") if ":" in text.split()[0] else text.partition(" ")
    if prefix not in await state.agent.providers() and prefix not in (known := await _prefixes(state)):
        raise ConfigError(f"There is no provider '{short(prefix)}'. {suggest(prefix, known)}")
    state.require_idle()
    try:
        await state.reconfigure(model=f"{prefix}:{name.strip()}" if name else prefix)
    except ConfigError as error:
        if name:
            raise
        async with state.variant.changed(prefix, None, None).agent() as candidate:
            offer = await _offer(candidate)
        raise ConfigError(f"{problem(error)}\nTo name a model: /provider {prefix} MODEL{offer}") from error
    return f"The model is now {state.agent.model}."


async def mode(state: ChatState, text: str) -> Content:
    """Show or change what the agent may do without asking."""
    return await mode_command(state, text, state.view.extensions.modes)


async def reload(state: ChatState, text: str) -> str:
    """Read the agent file and its Python files again."""
    await state.reconfigure(reload=True)
    return "The agent is reloaded."


async def describe(state: ChatState, text: str) -> RenderableType:
    """Show the agent's seams, plugins and tools."""
    found = await anyio.to_thread.run_sync(partial(state.agent.describe, unused=False), abandon_on_cancel=True)
    enabled = state.agent.wiring.enabled
    sections: dict[str, list[tuple[str, ...]]] = {
        "Seams": [(seam["name"], ", ".join(seam["plugins"])) for seam in found["seams"] if seam["plugins"]],
        "Plugins": [(p["name"], short(p["summary"], 100)) for p in found["plugins"] if p["name"] in enabled],
        "Tools": [
            (t["name"], t["plugin"], f"~{t['tokens']} tokens", short(t["description"], 40)) for t in found["tools"]
        ],
        "Instructions": [(p["plugin"], f"~{p['tokens']} tokens", short(p["text"], 50)) for p in found["instructions"]],
    }
    parts = [part for title, rows in sections.items() if rows for part in (plain(f"\n{title}", "bold"), table(rows))]
    return Group(plain(f"{found['name']}, on {found['model']}"), *parts)


def reasoning(state: ChatState, text: str) -> str:
    """Show or hide the model's reasoning."""
    if text not in ("", "on", "off"):
        raise ConfigError("Write /reasoning, /reasoning on or /reasoning off.")
    state.view.reasoning = text == "on" if text else not state.view.reasoning
    return f"Reasoning is {'shown' if state.view.reasoning else 'hidden'}."


def image(state: ChatState, text: str) -> str:
    """Attach an image to the next message, or drop those attached."""
    if not text:
        dropped, state.images = len(state.images), []
        return f"Dropped {dropped} image(s)." if dropped else "Name a PNG, JPEG, GIF or WebP file: /image FILE"
    if len(state.images) >= MAX_IMAGES:
        raise ConfigError(f"A message takes {MAX_IMAGES} images. Send these first.")
    spellings = [os.path.expanduser(path) for path in (text, text.strip("'\""), text.replace("\\ ", " "))]
    if (path := next(filter(os.path.isfile, spellings), None)) is None:
        raise ConfigError(f"There is no file {short(text)}.")
    try:
        with open(path, "rb") as file:
            state.images.append(Image.from_bytes(file.read(MAX_IMAGE_BYTES + 1)))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    return f"{os.path.basename(path)} goes with your next message."


async def _mode_names(state: ChatState) -> list[str]:
    return [choice for modes in state.view.extensions.modes.values() for choice in modes.choices]


COMMANDS: dict[str, Callable[..., Any]] = {
    "model [MODEL]": model_command,
    "provider [NAME [MODEL]]": provider,
    "mode [MODE]": mode,
    "reload": reload,
    "describe": describe,
    "reasoning [on|off]": reasoning,
    "image [FILE]": image,
}
CHOICES: dict[Any, Any] = {
    model_command: lambda state: list_models(state.agent),
    provider: _prefixes,
    mode: _mode_names,
}
