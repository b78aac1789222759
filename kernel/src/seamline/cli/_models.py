"""`kernel models`: what a provider offers."""

from __future__ import annotations

from functools import partial
from typing import Any

from seamline import Agent, ConfigError, gather
from seamline._seams.discovery import unknown_prefix


async def survey(agent: Agent[Any], warm: bool) -> dict[str, Any]:
    if not agent.model:
        raise ConfigError("The agent has no model. Name a provider, as in: kernel models PREFIX")
    prefix, _, own = agent.model.partition(":")
    async with agent:
        if prefix not in (providers := await agent.providers()):
            raise unknown_prefix(agent.model, list(providers))
        provider = providers[prefix]
        if warm:
            provider.check(own)
            await provider.warm(own)
        names = [own] if warm else await provider.list_models()
        infos = await gather([partial(provider.info, name) for name in names], limit=8)
    full = (f"{prefix}:{name}".removesuffix(":") for name in names)
    return {"models": [{"name": name, **vars(info)} for name, info in zip(full, infos, strict=True)]}


def render(models: list[dict[str, Any]]) -> str:
    if not models:
        return "The provider lists no models."
    words = {True: "yes", False: "no", None: "?"}
    rows = [("MODEL", "TOOLS", "IMAGES", "REASONING", "CONTEXT")]
    for model in models:
        tools, images, reasoning = (words[model[key]] for key in ("tools", "images", "reasoning"))
        rows.append((model["name"], tools, images, reasoning, f"{w:,}" if (w := model["context_window"]) else "?"))
    width = max(len(row[0]) for row in rows)
    return "\n".join(f"{name:<{width}}  {a:<5}  {b:<6}  {c:<9}  {window}" for name, a, b, c, window in rows)
