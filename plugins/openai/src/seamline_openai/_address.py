"""Finds a service's server and its key. A key goes only to its own service."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from seamline import ConfigError
from seamline_http import Service, takes_run
from seamline_openai._services import SERVICES, Known

if TYPE_CHECKING:
    from seamline import Agent

_UNKNOWN = Known(None, None, hosted=False)


class Address:
    """`row` is what the user stated for the prefix. This reads the environment, but needs no key until `connect`."""

    def __init__(self, prefix: str, row: dict[str, Any]) -> None:
        self._prefix, self._row = prefix, row
        self._known = known = SERVICES.get(prefix, _UNKNOWN)
        self._option = "the option openai." if prefix == "openai" else f"the option openai.services.{prefix}."
        variable = os.environ.get(known.url_variable or "", "").strip()
        self._url: str | None = row.get("base_url") or variable or known.base_url
        self._url_source = (not row.get("base_url") and known.url_variable) or f"{self._option}base_url"
        # Whether this is the vendor's own server, and whether the vendor's variables were meant for it.
        self.official = known.hosted and (known.base_url is None or _within(self._url, known.base_url))
        self._intended = self.official or not known.hosted or not row.get("base_url") or _within(self._url, variable)

    @property
    def host(self) -> str:
        """That of the vendor's own server, and else empty."""
        return (urlsplit((self._url or "").strip()).hostname or "") if self.official else ""

    @property
    def service(self) -> str | None:
        """The built-in service whose ways the server has. `openai:` is also the prefix for any compatible server."""
        if self._prefix in SERVICES and (self._prefix != "openai" or self.official):
            return self._prefix
        hosted = {name: known.base_url for name, known in SERVICES.items() if known.hosted and known.base_url}
        others = (name for name, url in hosted.items() if name != "openai" and _within(self._url, url))
        return next(others, None)

    def connect(self, agent: Agent[Any]) -> Service:
        row, known = self._row, self._known
        if not self._url:
            raise ConfigError(f"The service '{self._prefix}' has no address. Set {self._url_source}.")
        variable = row.get("key_variable") or (known.key_variable if self._intended else None)
        key, key_source = row.get("api_key"), f"{self._option}api_key"
        if key is None and variable:
            key, key_source = SecretStr(os.environ.get(variable, "")), variable
        elif key is None and known.key_variable:
            key_source += f" ({known.key_variable} is sent only to {known.base_url})"
        header = row.get("key_header") or ("authorization" if callable(key) else known.key_header)
        # The environment's organization and project go with its key, and never with a customer's.
        variables = known.header_variables.items() if self._intended and not takes_run(key) else ()
        default_headers = {name: os.environ[source] for name, source in variables if os.environ.get(source)}
        headers = row.get("headers", {})
        service = Service(
            agent,
            _with_suffix(self._url, known.url_suffix),
            key=key,
            key_header=header,
            headers=headers,
            default_headers=default_headers,
            url_source=self._url_source,
            key_source=key_source,
        )
        missing = isinstance(key, SecretStr) and not key.get_secret_value().strip()
        needed = self.official or row.get("key_variable")
        in_headers = callable(headers) or {"authorization", header.lower()} & set(map(str.lower, headers))
        if missing and needed and not in_headers:
            other = ", or set OPENAI_BASE_URL to use another server" if self._prefix == "openai" else ""
            raise ConfigError(
                f"The service '{self._prefix}' needs a key. Set {variable} or {self._option}api_key{other}."
            )
        return service


def _within(url: str | None, home: str) -> bool:
    """Whether `url` has the scheme and the host of `home`, or one of its subdomains."""
    try:
        ours, theirs = urlsplit((url or "").strip()), urlsplit(home)
        same_host = f".{ours.hostname}".endswith(f".{theirs.hostname}")
        return bool(home) and same_host and (ours.scheme, ours.port or 443) == (theirs.scheme, theirs.port or 443)
    except ValueError:
        return False


def _with_suffix(url: str, suffix: str) -> str:
    base, mark, query = url.strip().partition("?")
    base = base.rstrip("/")
    return url if not suffix or base.endswith("/v1") else f"{base.removesuffix('/openai')}{suffix}{mark}{query}"
