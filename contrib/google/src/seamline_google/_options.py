"""The plugin's options."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt, field_validator

from seamline_http import Headers, Key


class Options(BaseModel):
    """Where requests go, and as whom."""

    base_url: str | None = None
    """Another server for both prefixes, with or without the API's version."""
    api_key: Key | None = None
    """For `google:`, by default GEMINI_API_KEY, else GOOGLE_API_KEY. It may be a function of the run."""
    headers: Headers = {}
    """Sent with each request. The table, or any value in it, may be a function of the run."""
    credentials: Any = Field(default=None, repr=False)
    """For Vertex: a key file's path, or google-auth's Credentials. By default `api_key`, else the application's."""
    project: str | None = None
    """For Vertex. By default GOOGLE_CLOUD_PROJECT, else that of the credentials."""
    location: str | None = None
    """For Vertex. By default GOOGLE_CLOUD_LOCATION, else "global"."""
    cache: Literal["5m", "1h", "off"] = "5m"
    """How long Vertex keeps Claude's prompt. Gemini caches by itself."""
    stream_arguments: bool = False
    """Have Vertex stream the arguments of Gemini's calls, from Gemini 3. Otherwise each call comes whole."""
    context_window: PositiveInt | None = None
    """In tokens, where the service or the model's name does not tell it."""

    @field_validator("credentials")
    @classmethod
    def _text_is_a_path(cls, given: Any) -> Any:
        if isinstance(given, dict) or (isinstance(given, str) and given.lstrip().startswith("{")):
            raise ValueError("give the path of the key file, and not what it holds")
        return Path(given) if isinstance(given, str) else given
