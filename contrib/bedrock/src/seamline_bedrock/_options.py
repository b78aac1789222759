"""The plugin's options."""

from typing import Literal

from pydantic import BaseModel, PositiveInt

from seamline_http import Headers, Key


class Options(BaseModel):
    """Where requests go, and as whom."""

    base_url: str | None = None
    """By default AWS_ENDPOINT_URL_BEDROCK_RUNTIME, else the region's."""
    api_key: Key | None = None
    """A key, or a function of the run. By default AWS_BEARER_TOKEN_BEDROCK. Without one, requests are signed."""
    headers: Headers = {}
    """Sent with each request. The table, or any value in it, may be a function of the run."""
    region: str | None = None
    """By default AWS_REGION, else AWS_DEFAULT_REGION, else the profile's."""
    profile: str | None = None
    """A profile in AWS's own files, whose credentials sign the requests. By default AWS's usual chain."""
    cache: Literal["5m", "1h", "off"] = "5m"
    """How long the service keeps the prompt of Claude and Nova."""
    base_models: dict[str, str] = {}
    """The model's id behind each name that does not tell it, such as an application inference profile's ARN."""
    context_window: PositiveInt | None = None
    """In tokens, where the model's name does not tell it."""
