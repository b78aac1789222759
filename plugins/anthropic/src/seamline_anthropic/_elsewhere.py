"""Claude on other companies' clouds, for the plugins that hold their credentials."""

from collections.abc import Mapping, Sequence
from typing import Any

from seamline import Deltas, ModelError, ModelInfo, Provider, Request, Response
from seamline_anthropic._endpoints import Cache, Endpoint
from seamline_anthropic._exchange import Exchange, Route
from seamline_anthropic._profiles import profile_of
from seamline_anthropic._refusals import diagnose, is_about_history
from seamline_anthropic._schemas import Allowance, enforceable
from seamline_anthropic._settings import fields_of
from seamline_http import Adjustment, Service

_VERTEX = Route(":streamRawPredict", "count-tokens:rawPredict", version_in_body="vertex-2023-10-16")


class ClaudeOnVertex(Provider):
    """Messages as Vertex serves it. The service's base URL ends in `publishers/anthropic/models`."""

    def __init__(self, service: Service, cache: Cache = "5m") -> None:
        self._exchange = Exchange(service, Endpoint(cache=cache), _VERTEX)

    async def complete(self, request: Request, deltas: Deltas) -> Response:
        return await self._exchange.complete(request, deltas)

    async def count_tokens(self, request: Request) -> int | None:
        return await self._exchange.count_tokens(request)

    async def info(self, name: str) -> ModelInfo:
        return ClaudeRules(name).info


class ClaudeRules:
    """What a Claude model takes, from its name and from the adjustments that `diagnose` gave, for another protocol."""

    def __init__(self, name: str, learned: Mapping[str, Any] | None = None) -> None:
        self._profile = profile_of(name, Endpoint()).taught(learned or {})
        self.info = self._profile.info

    def fields(self, request: Request, notices: list[str]) -> dict[str, Any]:
        """The request's settings, as fields of Messages. Each that had to be changed adds a line to `notices`."""
        return fields_of(request, self._profile, notices)

    def enforced(self, schemas: Sequence[dict[str, Any]]) -> list[dict[str, Any] | None]:
        """The schemas of one request in the form that Claude enforces, with None for each that it cannot."""
        allowance = Allowance()
        forms: list[dict[str, Any] | None] = []
        for schema in schemas:
            form = None
            if self.info.output_schema and self._profile.enforces:
                form, allowance = enforceable(schema, allowance)
            forms.append(form)
        return forms

    @staticmethod
    def diagnose(error: ModelError, learned: Mapping[str, Any]) -> Adjustment | None:
        """What to change after a refusal, for `Service.adapt`."""
        return diagnose(error, learned)

    @staticmethod
    def refuses_history(error: ModelError) -> bool:
        """Whether the request may succeed without the model's earlier thinking."""
        return is_about_history(error)
