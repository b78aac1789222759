"""Token counts, which the two formats give under different names."""

from typing import Any

from seamline import Usage
from seamline_http import as_object
from seamline_openai._shapes import count


def read_usage(usage: dict[str, Any]) -> Usage:
    chat = "prompt_tokens" in usage or "completion_tokens" in usage
    first, second = ("prompt", "completion") if chat else ("input", "output")
    sent, made = count(usage, f"{first}_tokens"), count(usage, f"{second}_tokens")
    cache = as_object(usage.get(f"{first}_tokens_details"))
    details = as_object(usage.get(f"{second}_tokens_details"))
    unlisted = max(count(usage, "total_tokens") - sent - made, 0) if sent else 0  # some count reasoning only there
    return Usage(
        input_tokens=sent,
        output_tokens=made + unlisted,
        reasoning_tokens=count(details, "reasoning_tokens") or unlisted,
        cache_read_tokens=count(cache, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=count(cache, "cache_write_tokens"),
        web_searches=count(as_object(usage.get("server_tool_use_details")), "web_search_requests"),  # OpenRouter
        audio_input_tokens=count(cache, "audio_tokens"),
        media_output_tokens=count(details, "audio_tokens") + count(details, "image_tokens"),
    )
