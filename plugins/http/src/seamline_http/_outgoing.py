"""The seam through which plugins see and change what a provider is about to send."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from seamline import PluginError, Run, hookspec
from seamline_http._calling import calling_run
from seamline_http._json import dump_json, load_json

SEAM = "transform_http_request"
FRAMING_HEADERS = ("host", "connection", "content-length", "transfer-encoding")
_SHORTEST_MASKED = 8  # masking a value such as "1" would only garble an error


@dataclass(frozen=True)
class HttpRequest:
    """A request for a model's reply. `headers` has only those that plugins added: never the provider's key."""

    url: str
    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name, value in self.headers.items():
            if not is_header(name, value):
                raise ValueError(f"The header {name!r} cannot be sent. Use printable ASCII text as its name and value.")
            if name.lower() in FRAMING_HEADERS:
                raise ValueError(f"The header {name!r} is the connection's own. Leave it out.")

    def json(self) -> Any:
        """The body, parsed anew: change it freely, and give it to `with_json`."""
        return load_json(self.body)

    def with_json(self, body: Any) -> HttpRequest:
        """A copy with another body."""
        return replace(self, body=dump_json(body))

    def with_headers(self, headers: Mapping[str, str]) -> HttpRequest:
        """A copy with more headers. Each replaces any of its name, the provider's too."""
        return replace(self, headers={**self.headers, **{name.lower(): value for name, value in headers.items()}})


class HttpSeams(Protocol):
    """The seam that `http` declares."""

    @hookspec("pipeline")
    def transform_http_request(self, run: Run, request: HttpRequest) -> HttpRequest | None:
        """Change a provider's HTTP request: return `request.with_headers(...)`, `request.with_json(...)` or None.

        Runs for each attempt at a model call, including those that plugins make, in every provider that is built on
        `Service`. The change applies to this attempt only. It is never stored, and is masked if a server's error quotes
        it. If the hook raises, nothing is sent.

        A child that uses its parent's provider also uses its parent's hooks. To reach other children, mark the hook
        `inherit=True`.
        """


async def transformed(url: str, body: bytes) -> HttpRequest | None:
    """What the calling run's plugins make of a request, or None if they leave it alone."""
    run = calling_run()
    if run is None or not _has_hooks(run):
        return None
    original = HttpRequest(url, body)
    request = await run.seams.transform_http_request(request=original)
    if not isinstance(request, HttpRequest) or request.url != url:
        remedy = "Return None, request.with_headers(...) or request.with_json(...)."
        raise PluginError(f"A hook on {SEAM} returned a {type(request).__name__}, or another URL. {remedy}")
    return None if request is original else request


def _has_hooks(run: Run | None) -> bool:
    """Whether the run or an ancestor has a plugin that fills the seam."""
    while run is not None and not run.agent.wiring.hooks(SEAM):
        run = run.parent
    return run is not None


def additions(request: HttpRequest, original_body: bytes) -> list[str]:
    """The texts that plugins added to a request, for masking in errors."""
    added = {word for value in request.headers.values() for word in (value, value.rpartition(" ")[2])}
    if request.body != original_body:
        added |= set(_texts(request.json())) - set(_texts(load_json(original_body)))
    return [text for text in added if len(text) >= _SHORTEST_MASKED]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)


def is_header(name: str, value: object) -> bool:
    return bool(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)) and isinstance(value, str) and fits_header(value)


def fits_header(value: str) -> bool:
    return value.isascii() and value.isprintable()
