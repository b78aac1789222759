"""What a model's tokens cost."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import Annotated, Any

import anyio
from pydantic import BaseModel, ConfigDict, Field

from seamline import ConfigError, Provider, Usage

Tariff = Callable[[Usage], float | None]  # None if part of it has no price, such as a hosted tool's use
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
# For each price that a model may lack: the count that it applies to, a usage with one of that, and its unit.
_SPECIAL = {
    "web_search": ("web_searches", Usage(web_searches=1), "a thousand uses"),
    "code_execution": ("code_executions", Usage(code_executions=1), "a thousand uses"),
    "audio_input": ("audio_input_tokens", Usage(1, audio_input_tokens=1), "a million tokens"),
    "media_output": ("media_output_tokens", Usage(0, 1, media_output_tokens=1), "a million tokens"),
}
# The fields of `settings.extra` that cost more than the list says, with the values that do not.
_SURCHARGES: dict[str, tuple[Any, ...]] = {
    "service_tier": ("auto", "default", "standard", "standard_only"),
    "serviceTier": ("standard", {"type": "default"}),
    "performanceConfig": ({"latency": "standard"},),
    "inference_geo": ("global",),
    **dict.fromkeys(("speed", "tools", "plugins", "guardrailConfig"), ("standard", [])),
    "web_search_options": (),
}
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
    audio_input: PerMillion | None = None
    """Without it, a request with audio has an unknown cost. The cache lowers it as much as it lowers `input`."""
    media_output: PerMillion | None = None
    """For images and sound that the model makes."""

    def cost(self, usage: Usage) -> float | None:
        fees = 0.0
        for uses, price in (usage.web_searches, self.web_search), (usage.code_executions, self.code_execution):
            if uses and price is None:
                return None
            fees += uses * (price or 0) / 1000
        cache_read = self.input if self.cache_read is None else self.cache_read
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        long = usage.long_cache_write_tokens
        millionths = (
            max(usage.input_tokens - read - written, 0) * self.input
            + read * cache_read
            + max(written - long, 0) * (self.input if self.cache_write is None else self.cache_write)
            + long * (2 * self.input if self.long_cache_write is None else self.long_cache_write)
            + usage.output_tokens * self.output
        )
        # So far audio and images have counted as text. What they cost beyond that is added.
        if usage.audio_input_tokens:
            if self.audio_input is None:
                return None
            saving = 1 - cache_read / self.input if self.input else 0
            heard = usage.audio_input_tokens - usage.audio_cache_read_tokens * saving
            millionths += heard * (self.audio_input - self.input)
        if usage.media_output_tokens:
            if self.media_output is None:
                return None
            millionths += usage.media_output_tokens * (self.media_output - self.output)
        return fees + millionths / 1e6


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
        self._surcharged = any(
            name in _SURCHARGES and value is not None and value not in _SURCHARGES[name]
            for name, value in extra.items()
        )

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
        factor = provider.price_factor(name) if provider else 1
        return None if factor is None else _listed(_VENDORS[prefix], name, factor)

    async def load(self, model: str) -> None:
        """Import the price list off the event loop, if this model may need it."""
        if not _loaded and model.partition(":")[0] in _VENDORS:
            await anyio.to_thread.run_sync(self.tariff, model)


@lru_cache(1024)
def _listed(vendor: str, name: str, factor: float) -> Tariff | None:
    global _loaded
    try:
        _listed_cost(vendor, name, Usage())
    except LookupError:
        return None
    finally:
        _loaded = True
    listed = partial(_listed_cost, vendor, name)
    return listed if factor == 1 else partial(_regional_cost, listed, factor)


def _regional_cost(listed: Tariff, factor: float, usage: Usage) -> float | None:
    """The factor applies to tokens, and not to the fees of hosted tools."""
    cost = listed(usage)
    if cost is None:
        return None
    fees = 0.0
    if usage.web_searches or usage.code_executions:
        fees = listed(Usage(web_searches=usage.web_searches, code_executions=usage.code_executions)) or 0
    return fees + (cost - fees) * factor


def _listed_cost(vendor: str, name: str, usage: Usage) -> float | None:
    import genai_prices

    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    counts = {
        "input_tokens": max(usage.input_tokens, read + written),
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": min(usage.long_cache_write_tokens, written),
    }
    priced = genai_prices.calc_price(genai_prices.Usage(**counts), name, provider_id=vendor)
    special = _special_counts(vendor, name, usage, priced.model_price)
    if special is None:
        return None
    if special:
        priced = genai_prices.calc_price(genai_prices.Usage(**counts, **special), name, provider_id=vendor)
    return float(priced.total_price)


def _special_counts(vendor: str, name: str, usage: Usage, rates: object) -> dict[str, int] | None:
    """What is not plain text, in the library's units. None if some has no rate, which the library would overlook."""

    def has(rate: str) -> bool:
        return getattr(rates, rate, None) is not None

    is_gemini = vendor == "google" and name.startswith("gemini-")
    counts = {}
    for unit in _COUNTED_AS.values():
        uses = getattr(usage, unit)
        if uses and has(f"{unit}_kcount"):
            counts[unit] = uses
        elif uses and not (is_gemini and unit == "code_executions"):  # Gemini's costs only its tokens
            return None
    if usage.audio_input_tokens and has("input_audio_mtok"):
        # The library refuses counts that do not add up, as a server's may not.
        audio = min(usage.audio_input_tokens, usage.input_tokens)
        least_cached = audio - max(usage.input_tokens - usage.cache_read_tokens, 0)
        cached = min(max(usage.audio_cache_read_tokens, least_cached), audio, usage.cache_read_tokens)
        counts |= {"input_audio_tokens": audio, "cache_audio_read_tokens": cached}
    elif usage.audio_input_tokens and not is_gemini:  # most Gemini models have one price for all input
        return None
    if usage.media_output_tokens:
        medium = next((medium for medium in ("image", "audio") if has(f"output_{medium}_mtok")), None)
        if medium is None:
            return None
        counts[f"output_{medium}_tokens"] = min(usage.media_output_tokens, usage.output_tokens)
    return counts


def with_hosted_uses(usage: Usage, tools: Sequence[str], count: int) -> Usage:
    """The usage, with this many uses of each hosted tool."""
    return usage.replace(**{_COUNTED_AS[tool]: count for tool in tools})


def require_prices(tariff: Tariff, model: str, hosted_tools: Sequence[str], has_audio: bool) -> None:
    usage = with_hosted_uses(Usage(1, audio_input_tokens=int(has_audio)), hosted_tools, 1)
    problem = unpriced_part(tariff, model, usage)
    if problem:
        raise ConfigError(problem)


def unpriced_part(tariff: Tariff, model: str, usage: Usage) -> str | None:
    """What to tell the user if the model has a price, but something that it used has none."""
    for part, (count, one, amount) in _SPECIAL.items():
        if getattr(usage, count) and tariff(one) is None:
            return (
                f"The price of {part} on '{model}' is unknown, so a limit in dollars cannot be kept. Give it, in "
                f"dollars for {amount}, beside those for a million tokens of text: "
                f"""--set 'budget.prices={{"{model}" = {{input = N, output = N, {part} = N}}}}'"""
            )
    return None


def unknown(model: str) -> str:
    return (
        f"The price of '{model}' is unknown, so a limit in dollars cannot be kept. Give it, in dollars for a million "
        f"""tokens: --set 'budget.prices={{"{model}" = {{input = N, output = N}}}}'"""
    )
