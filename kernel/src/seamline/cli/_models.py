"""`kernel models`: what a provider offers."""

from __future__ import annotations

from functools import partial
from typing import Any

from seamline import Agent, ConfigError, gather
from seamline._seams.discovery import unknown_prefix

_WORDS = {True: "yes", False: "no", None: "?"}


async def list_models(agent: Agent[Any], warm: bool) -> list[dict[str, Any]]:
    """The models of the agent's provider, as JSON. With `warm`, only the agent's own, which is loaded first."""
    if not agent.model:
        raise ConfigError("The agent has no model. Name a provider, as in: kernel models PREFIX")
    prefix, _, own_name = agent.model.partition(":")
    async with agent:
        providers = await agent.providers()
        if prefix not in providers:
            raise unknown_prefix(agent.model, list(providers))
        provider = providers[prefix]
        if warm:
            provider.check(own_name)
            await provider.warm(own_name)
            names = [own_name]
        else:
            names = list(await provider.list_models())
        infos = await gather([partial(provider.info, name) for name in names], limit=8)
    models = []
    for name, info in zip(names, infos, strict=True):
        full_name = f"{prefix}:{name}".removesuffix(":")  # a prefix alone names the provider's default model
        models.append({"name": full_name, **vars(info)})
    return models


def model_table(models: list[dict[str, Any]]) -> str:
    if not models:
        return "The provider lists no models."
    rows = [("MODEL", "TOOLS", "IMAGES", "REASONING", "CONTEXT")]
    for model in models:
        context = "?"
        if model["context_window"]:
            context = f"{model['context_window']:,}"
        tools, images, reasoning = (_WORDS[model[key]] for key in ("tools", "images", "reasoning"))
        rows.append((model["name"], tools, images, reasoning, context))
    width = max(len(row[0]) for row in rows)
    lines = []
    for name, tools, images, reasoning, context in rows:
        lines.append(f"{name:<{width}}  {tools:<5}  {images:<6}  {reasoning:<9}  {context}")
    return "\n".join(lines)
