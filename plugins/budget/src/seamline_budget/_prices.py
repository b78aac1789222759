"""What a model's tokens cost."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import Annotated, Any

import anyio
from pydantic import BaseModel, ConfigDict, Field

from seamline import ConfigError, Provider, Request, Usage

Tariff = Callable[[Usage], float | None]  # None for a hosted tool's use that has no price
PerMillion = Annotated[float, Field(ge=0, le=1e9)]
_OWN_HARDWARE = {"local", "ollama", "llamacpp", "lmstudio", "mlx", "vllm"}
_SAME_NAME = "anthropic azure cerebras deepseek fireworks groq minimax mistral openai openrouter together zai"
_VENDORS = {name: name for name in _SAME_NAME.split()} | {
    "bedrock": "aws",
    "gemini": "google",
    "google": "google",
    "minimax-anthropic": "minimax",
    "moonshot": "moonshotai",
    "vertex": "google",
    "xai": "x-ai",
}
# Only their vendors run these, so at another address they are behind a gateway. Any other model may be anybody's copy.
_CLOSED_MODELS = {
    "anthropic": ".*",
    "bedrock": r".*(anthropic|amazon)\..*",
    "gemini": "gemini-.*",
    "google": "gemini-.*",
    "openai": "(?!.*(gpt-oss|whisper)).*",
    "vertex": "(gemini|claude)-.*",
    "xai": "grok-.*",
}
_COUNTED_AS = {"web_search": "web_searches", "code_execution": "code_executions"}
_USUAL_TIERS = (None, "auto", "default", "standard_only")
_SURCHARGED = ("speed", "tools", "web_search_options")  # fields of `settings.extra` that cost more than their tokens
_loaded = False


class Price(BaseModel):
    """Dollars for a million tokens. Cached tokens cost the same as other input unless they are given a price."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    input: PerMillion
    output: PerMillion
    cache_read: PerMillion | None = None
    cache_write: PerMillion | None = None
    long_cache_write: PerMillion | None = None
    """For what is cached for an hour. By default twice the price of input, as Anthropic charges."""
    web_search: PerMillion | None = None
    """Dollars for a thousand uses of this hosted tool. Without it, a request that searches has an unknown cost."""
    code_execution: PerMillion | None = None

    def cost(self, usage: Usage) -> float | None:
        fees = 0.0
        for uses, price in (usage.web_searches, self.web_search), (usage.code_executions, self.code_execution):
            if uses and price is None:
                return None
            fees += uses * (price or 0) / 1000
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        long = usage.long_cache_write_tokens
        return (
            fees
            + (
                max(usage.input_tokens - read - written, 0) * self.input
                + read * (self.input if self.cache_read is None else self.cache_read)
                + max(written - long, 0) * (self.input if self.cache_write is None else self.cache_write)
                + long * (2 * self.input if self.long_cache_write is None else self.long_cache_write)
                + usage.output_tokens * self.output
            )
            / 1e6
        )


def free(usage: Usage) -> float:
    return 0.0


class PriceBook:
    """The prices that apply to one request. `tables` are the users' own, and `providers` are by prefix.

    `extra` is the request's `settings.extra`.
    """

    def __init__(
        self, tables: Sequence[Mapping[str, Price]], providers: Mapping[str, Provider], extra: Mapping[str, Any]
    ) -> None:
        self._tables, self._providers = tables, providers
        self._surcharged = extra.get("service_tier") not in _USUAL_TIERS or any(map(extra.get, _SURCHARGED))

    def tariff(self, model: str) -> Tariff | None:
        """None if the price is unknown. The first table that matches decides, by exact name or longest pattern."""
        for table in self._tables:
            matches = [model] if model in table else [pattern for pattern in table if fnmatchcase(model, pattern)]
            if matches:
                price = table[max(matches, key=len)]
                return price.cost if any(vars(price).values()) else free
        prefix, _, name = model.partition(":")
        provider = self._providers.get(prefix)
        official = provider.is_official(name) if provider else None
        if prefix in _OWN_HARDWARE:
            in_the_cloud = official or name.endswith((":cloud", "-cloud"))
            return None if in_the_cloud else free
        if prefix not in _VENDORS or self._surcharged:
            return None
        closed = prefix in _CLOSED_MODELS and re.fullmatch(_CLOSED_MODELS[prefix], name, re.IGNORECASE)
        if official is False and not closed:
            return None
        return _listed(_VENDORS[prefix], name)

    async def load(self, model: str) -> None:
        """Import the price list off the event loop, if this model may need it."""
        if not _loaded and model.partition(":")[0] in _VENDORS:
            await anyio.to_thread.run_sync(self.tariff, model)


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


def _listed_cost(vendor: str, name: str, usage: Usage) -> float | None:
    import genai_prices

    uses = {"web_searches": usage.web_searches, "code_executions": usage.code_executions}
    if name.startswith("gemini-"):  # running code costs only its tokens
        del uses["code_executions"]
    uses = {unit: count for unit, count in uses.items() if count}
    tokens = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=min(usage.long_cache_write_tokens, usage.cache_write_tokens),
        **uses,
    )
    priced = genai_prices.calc_price(tokens, name, provider_id=vendor)
    # The library takes a use that it has no price for as free.
    if any(getattr(priced.model_price, f"{unit}_kcount", None) is None for unit in uses):
        return None
    return float(priced.total_price)


def with_hosted_uses(usage: Usage, tools: Sequence[str], count: int) -> Usage:
    """The usage, with this many uses of each hosted tool."""
    return usage.replace(**{_COUNTED_AS[tool]: count for tool in tools})


def require_hosted_prices(tariff: Tariff, request: Request) -> None:
    for tool in request.settings.hosted_tools:
        if tariff(with_hosted_uses(Usage(), [tool], 1)) is None:
            raise ConfigError(
                f"The price of {tool} on '{request.model}' is unknown, so a limit in dollars cannot be kept. Give it, "
                "in dollars for a thousand uses, beside those for a million tokens: "
                f"""--set 'budget.prices={{"{request.model}" = {{input = N, output = N, {tool} = N}}}}'"""
            )


def unknown(model: str) -> str:
    return (
        f"The price of '{model}' is unknown, so a limit in dollars cannot be kept. Give it, in dollars for a million "
        f"""tokens: --set 'budget.prices={{"{model}" = {{input = N, output = N}}}}'"""
    )
