"""The servers that speak Messages, as rows of data."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from seamline_http import Headers, Key

Cache = Literal["5m", "1h", "off"]


class Endpoint(BaseModel):
    """A server that speaks Messages. A field left out is that of the built-in row with the same prefix, if any."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    enabled: bool = True
    """False frees a built-in prefix for another plugin."""
    base_url: str | None = None
    """With or without the final /v1."""
    key_variable: str | None = None
    """The environment variable that holds the key. With neither this nor `api_key`, no key is sent."""
    api_key: Key | None = None
    """A function of the run, sync or async, is asked before each request."""
    key_header: str = "authorization"
    """The key travels as a bearer token in this header, or bare in any other, such as "x-api-key"."""
    headers: Headers = {}
    cache: Cache | None = None
    """By default the plugin's."""
    max_tokens: PositiveInt | None = None
    """The output limit when the agent's settings give none."""
    max_image_bytes: PositiveInt | None = None
    """Of one image, in base64."""
    context_window: PositiveInt | None = None
    tools: bool | None = None
    images: bool | None = None
    file_types: tuple[str, ...] | None = None
    """Those that its models read as documents: "application/pdf", and types of text."""
    reasoning: bool | None = None
    output_schema: bool | None = None
    """Whether its models take output schemas and strict tools. Neither is sent unless that is known."""
    forced_tool_choice: bool | None = None


ANTHROPIC_URL = "https://api.anthropic.com"
OFFICIAL_HOSTS = {"anthropic": "api.anthropic.com", "minimax-anthropic": "api.minimax.io"}
BUILT_IN: dict[str, dict[str, Any]] = {
    "minimax-anthropic": {"base_url": "https://api.minimax.io/anthropic", "key_variable": "MINIMAX_API_KEY"},
}
