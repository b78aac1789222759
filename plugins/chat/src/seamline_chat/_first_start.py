"""Helping a new user to choose a model, and to store its key."""

import json
import os
import shutil
import textwrap
from typing import Any

import anyio
import click

from seamline import Agent, ConfigError, SeamlineError, home, read_text
from seamline.cli import AgentOptions, installed, say
from seamline_chat._keys import checked_key, store_key, write_private
from seamline_frontend import Variant, check_model, list_models, problem

LISTED = 30
_ANY_NAME = "model"  # for checking a provider before its model is chosen


def choose_model(options: AgentOptions) -> AgentOptions:
    """The flags with the chosen model. It is stored, with any key, only once the provider has no objection to it."""
    _say("No model is chosen yet. These providers are installed:")
    prefixes = sorted(installed("models"))
    _say(", ".join(prefixes), indent="  ")
    default = "local" if "local" in prefixes else None
    if default:
        _say("`local` needs no key. It downloads a tiny model, which is good only for a first try.")
    while True:
        keys: dict[str, str] = {}
        typed = click.prompt("Provider", default=default, err=True).strip()
        try:
            model = _model_of(options, typed, keys)
            break
        except SeamlineError as error:
            _say(problem(error))
            for name in keys:
                del os.environ[name]

    for name, value in keys.items():
        store_key(name, value)
        _say(f"{name} is stored for you alone. `kernel keys` changes it.")
    file = home() / "agent.toml"
    rest = read_text(file) if file.exists() else ""
    write_private(file, f"model = {json.dumps(model, ensure_ascii=False)}\n{rest}")
    _say(f"{model} is now your default model, in {file}")
    return Variant(options, model).as_flags()


def _model_of(options: AgentOptions, typed: str, keys: dict[str, str]) -> str:
    """`typed` is a provider or a whole model. A key that is asked for goes into `keys` and the environment."""
    prefix, _, name = typed.partition(":")
    if prefix not in installed("models"):
        raise ConfigError("That is none of the providers. Type one of their names.")

    def agent(model: str) -> Agent[Any]:
        return Variant(options, model).agent()

    if not anyio.run(_objection, agent(typed)):
        return typed
    sample = f"{prefix}:{name or _ANY_NAME}"
    objection = anyio.run(_objection, agent(sample))
    variable = f"{prefix.upper().replace('-', '_')}_API_KEY"
    if objection and not os.environ.get(variable):
        _say(objection)
        key = click.prompt(f"{variable} (not shown; Enter skips)", "", show_default=False, hide_input=True, err=True)
        if key.strip():
            os.environ[variable] = keys[variable] = checked_key(key)
            objection = anyio.run(_objection, agent(sample))
    if objection:
        raise ConfigError(f"{objection} To store a variable, leave with Ctrl-C and run: kernel keys set NAME")
    model = typed if name else _pick(prefix, anyio.run(_offered, agent(sample)))
    objection = anyio.run(_objection, agent(model))
    if objection:
        raise ConfigError(objection)
    return model


async def _objection(agent: Agent[Any]) -> str | None:
    try:
        async with agent:
            await check_model(agent)
    except ConfigError as error:
        return str(error)
    return None


async def _offered(agent: Agent[Any]) -> list[str]:
    async with agent:
        try:
            return await list_models(agent)
        except SeamlineError as error:
            if getattr(error, "kind", None) == "authentication":  # a wrong key is not worth storing
                raise
            _say(f"Its models cannot be listed: {problem(error)}")
            return []


def _pick(prefix: str, models: list[str]) -> str:
    numbered = {str(number): model for number, model in enumerate(models[:LISTED], 1)}
    for number, model in numbered.items():
        say(f"  {number:>2}  {model}")
    if len(models) > LISTED:
        say(f"  and {len(models) - LISTED} more, which you can name")
    typed: str = click.prompt("Model (a number or a name)" if models else "Model's name", err=True).strip()
    return numbered.get(typed) or f"{prefix}:{typed.removeprefix(f'{prefix}:')}"


def _say(text: str, indent: str = "") -> None:
    width = shutil.get_terminal_size().columns - 1
    say(textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))
