"""What a model's tokens cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import Annotated

import anyio
from pydantic import BaseModel, ConfigDict, Field

from seamline import Usage

Tariff = Callable[[Usage], float]
PerMillion = Annotated[float, Field(ge=0, le=1e9)]
_OWN_HARDWARE = {"local", "ollama", "llamacpp", "lmstudio", "mlx", "vllm"}
_SAME_NAME = "anthropic azure cerebras deepseek fireworks groq minimax mistral openai openrouter together zai"
_VENDORS = {name: name for name in _SAME_NAME.split()} | {
    "gemini": "google",
    "minimax-anthropic": "minimax",
    "xai": "x-ai",
}
_loaded = False


class Price(BaseModel):
    """Dollars for a million tokens. Cached tokens cost the same as other input unless they are given a price."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    input: PerMillion
    output: PerMillion
    cache_read: PerMillion | None = None
    cache_write: PerMillion | None = None

    def cost(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        return (
            max(usage.input_tokens - read - written, 0) * self.input
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


def free(usage: Usage) -> float:
    return 0.0


def tariff(model: str, overrides: Iterable[Mapping[str, Price]]) -> Tariff | None:
    """None if the price is unknown. The first table that matches decides, by the exact name or the longest pattern."""
    for table in overrides:
        if matches := [model] if model in table else [pattern for pattern in table if fnmatchcase(model, pattern)]:
            price = table[max(matches, key=len)]
            return price.cost if any(vars(price).values()) else free
    prefix, _, name = model.partition(":")
    if prefix in _OWN_HARDWARE and not name.endswith((":cloud", "-cloud")):
        return free
    return _listed(_VENDORS[prefix], name) if prefix in _VENDORS else None


async def load(model: str, overrides: Iterable[Mapping[str, Price]]) -> None:
    """Import the price list off the event loop, if this model may need it."""
    if not _loaded and model.partition(":")[0] in _VENDORS:
        await anyio.to_thread.run_sync(tariff, model, overrides)


@lru_cache(1024)
def _listed(vendor: str, name: str) -> Tariff | None:
    global _loaded
    try:
        _listed_cost(vendor, name, Usage())
    except LookupError:
        return None
    finally:
        _loaded = True
    return partial(_listed_cost, vendor, name)


def _listed_cost(vendor: str, name: str, usage: Usage) -> float:
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return float(genai_prices.calc_price(tokens, name, provider_id=vendor).total_price)


def unknown(model: str) -> str:
    return (
        f"The price of '{model}' is unknown, so a limit in dollars cannot be kept. Give it, in dollars for a million "
        f"""tokens: --set 'budget.prices={{"{model}" = {{input = N, output = N}}}}'"""
    )
