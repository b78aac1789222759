"""The plugin's options."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator
from pydantic.json_schema import SkipJsonSchema

from seamline_otel._addresses import url_problem

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider
else:  # so that importing the plugin does not import OpenTelemetry
    MeterProvider = TracerProvider = Any


class Options(BaseModel):
    """Where to send, and how much. The README explains each."""

    model_config = ConfigDict(defer_build=True)

    endpoint: str | None = None
    headers: dict[str, SecretStr] = {}
    service_name: str | None = None
    content: bool = False
    max_content_chars: int = Field(default=32_000, ge=100)
    flush_timeout: float = Field(default=3, gt=0, le=300)
    set_global: bool = False
    tracer_provider: Annotated[TracerProvider | None, SkipJsonSchema()] = Field(default=None, exclude=True)
    meter_provider: Annotated[MeterProvider | None, SkipJsonSchema()] = Field(default=None, exclude=True)

    @field_validator("endpoint")
    @classmethod
    def _base_url(cls, endpoint: str | None) -> str | None:
        if endpoint and (problem := url_problem(endpoint)):
            raise ValueError(f"it {problem}")
        if endpoint and re.search(r"[?#]|/v1/(traces|metrics)/?$", endpoint):
            raise ValueError("give the collector's base URL, with no query: /v1/traces and /v1/metrics are appended")
        return endpoint or None

    @field_validator("headers")
    @classmethod
    def _sendable(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        """The HTTP client would refuse these later, and quote the value in the log."""
        for name, value in headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise ValueError("a header's name may hold only letters, digits, '-', '_' and '.'")
            if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value.get_secret_value()):
                raise ValueError(
                    f"the value of '{name}' must be printable ASCII, with no space or line break at its ends"
                )
        return headers

    @field_validator("tracer_provider", "meter_provider")
    @classmethod
    def _provider(cls, provider: Any, info: Any) -> Any:
        if provider is None:
            return None
        from opentelemetry import metrics, trace

        kind = info.field_name.partition("_")[0]
        if not isinstance(provider, trace.TracerProvider if kind == "tracer" else metrics.MeterProvider):
            raise ValueError(f"pass an OpenTelemetry {kind.title()}Provider from Python, or set 'endpoint' instead")
        return provider
