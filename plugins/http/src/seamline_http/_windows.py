"""Context windows from genai-prices, for the models that a provider does not know."""

from functools import lru_cache

import anyio


async def published_window(vendor: str, name: str) -> int | None:
    """`vendor` is its id there. Loading the data takes about 0.2 s, so it happens on first use, in a thread."""
    return await anyio.to_thread.run_sync(_look_up, vendor, name)


@lru_cache(1024)
def _look_up(vendor: str, name: str) -> int | None:
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=vendor).model.context_window
    except LookupError:
        return None
