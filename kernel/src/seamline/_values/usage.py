"""Tokens and money. A cost is either right or unknown: a part is never given as the total."""

from __future__ import annotations

from collections import Counter

from seamline._values.records import Stored


class Usage(Stored):
    """Tokens, requests and their cost. Input includes the cached tokens, and output includes reasoning.

    `cost_usd` is None unless all of it has a price. `priced_part_usd` is then what the part with a price cost.
    `long_cache_write_tokens` is the part of `cache_write_tokens` that is kept for longer, at a higher rate.
    `web_searches` and `code_executions` are the uses of hosted tools.
    `audio_input_tokens` is part of the input, and `audio_cache_read_tokens` is what the cache had of that.
    `media_output_tokens` is the part of the output that is images or sound.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    requests: int = 0
    cost_usd: float | None = None
    long_cache_write_tokens: int = 0
    priced_part_usd: float = 0
    web_searches: int = 0
    code_executions: int = 0
    audio_input_tokens: int = 0
    audio_cache_read_tokens: int = 0
    media_output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def is_unpriced(self) -> bool:
        """Whether something was used whose cost is unknown."""
        return self.cost_usd is None and bool(self.requests or self.total_tokens)

    def __add__(self, other: Usage) -> Usage:
        priced = (self.cost_usd or self.priced_part_usd) + (other.cost_usd or other.priced_part_usd)
        unknown = self.is_unpriced or other.is_unpriced or self.cost_usd is other.cost_usd is None
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            requests=self.requests + other.requests,
            cost_usd=None if unknown else float(priced),
            long_cache_write_tokens=self.long_cache_write_tokens + other.long_cache_write_tokens,
            priced_part_usd=priced if unknown else 0,
            web_searches=self.web_searches + other.web_searches,
            code_executions=self.code_executions + other.code_executions,
            audio_input_tokens=self.audio_input_tokens + other.audio_input_tokens,
            audio_cache_read_tokens=self.audio_cache_read_tokens + other.audio_cache_read_tokens,
            media_output_tokens=self.media_output_tokens + other.media_output_tokens,
        )


class Spending:
    """A running total. A price may come after its request, as a `Usage` with only a cost, under the same model."""

    def __init__(self, earlier: Usage | None = None) -> None:
        self._earlier = earlier or Usage()
        self.prices_all = False  # whether the last addition made the cost whole, with the descendants'
        self._sum = Usage()
        self._awaiting_price = Counter[str]()  # by model

    def add(self, usage: Usage, model: str, prices_all: bool = False) -> None:
        self._sum += usage
        self.prices_all = prices_all
        if prices_all:
            self._awaiting_price.clear()
        elif usage.is_unpriced:
            self._awaiting_price[model] += 1
        elif usage.cost_usd is not None and not (usage.requests or usage.total_tokens):
            self._awaiting_price -= Counter([model])  # which never goes below zero

    @property
    def total(self) -> Usage:
        own = self._sum
        if not self._awaiting_price:
            own = fully_priced(own)
        return self._earlier + own


def fully_priced(usage: Usage) -> Usage:
    """The usage, given that its priced part has turned out to be all of it."""
    if usage.is_unpriced:
        return usage.replace(cost_usd=usage.priced_part_usd, priced_part_usd=0)
    return usage
