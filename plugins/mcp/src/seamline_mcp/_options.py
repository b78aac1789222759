"""What `[plugins.mcp.servers.NAME]` may say."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveInt,
    SecretStr,
    WrapValidator,
    field_validator,
    model_validator,
)

from seamline import Run

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _or_function(given: Any, validate: Callable[[Any], Any]) -> Any:
    return given if callable(given) else validate(given)


if TYPE_CHECKING:
    _Value = str | SecretStr | None
    _Values = Mapping[str, _Value] | None
    Secrets = (
        Mapping[str, str | SecretStr | Callable[[Run], _Value | Awaitable[_Value]]]
        | Callable[[Run], _Values | Awaitable[_Values]]
    )
else:  # an error then speaks of the table or the text alone
    _OR_FUNCTION = (WrapValidator(_or_function), PlainSerializer(lambda given: given))
    Secrets = Annotated[dict[str, Annotated[SecretStr, *_OR_FUNCTION]], *_OR_FUNCTION]


def revealed(table: Secrets) -> dict[str, str]:
    """The values that are fixed. In a server that was made for a run, all are."""
    if callable(table):
        return {}
    return {name: value.get_secret_value() for name, value in table.items() if isinstance(value, SecretStr)}


def _server_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name) or "__" in name or name.endswith("_"):
        raise ValueError(
            "a server's name is a letter and up to 39 more letters, digits, - and _, with no __ and no _ at its end"
        )
    return name


ServerName = Annotated[str, AfterValidator(_server_name)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)


class OAuth(_Table):
    """How to sign in to a remote server. With no options: in the browser, as a client that registers itself."""

    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    """In the browser as a person, or unattended as a service."""
    client_id: str | None = None
    """A client that was registered beforehand, at `issuer`."""
    issuer: str | None = None
    """The authorization server. A client's credentials go to no other."""
    client_secret: SecretStr | None = None
    private_key: SecretStr | None = None
    """A PEM key that signs the client's assertions, in place of a secret."""
    algorithm: str = "RS256"
    """The algorithm of `private_key`."""
    scopes: tuple[str, ...] | None = None
    """By default, those that the server suggests."""
    client_metadata_url: str | None = None
    """A Client ID Metadata Document, used where the authorization server supports one."""
    redirect_uri: str | None = None
    """A loopback URL with a port, for a client that was registered with one."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.client_secret and self.private_key:
            raise ValueError("give client_secret or private_key, not both")
        if self.grant == "client_credentials" and not (self.client_secret or self.private_key):
            raise ValueError("the grant client_credentials needs client_secret or private_key")
        if (self.client_secret or self.private_key) and not self.client_id:
            raise ValueError("client_secret and private_key need client_id")
        if self.client_id and not self.issuer:
            raise ValueError("client_id needs issuer, the URL of the authorization server where it is registered")
        return self


class Server(_Table):
    """One server: a `command` to start, or a `url` to reach."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: Secrets = {}
    """Beside these, the command inherits only HOME, LOGNAME, PATH, SHELL, TERM, USER and the proxy settings."""
    cwd: Path | None = None
    """By default the agent file's folder, where relative paths start too."""
    url: str | None = None
    transport: Literal["stdio", "http", "sse"] | None = None
    """By default stdio for a command, sse for a URL whose path ends in /sse, and otherwise streamable HTTP."""
    headers: Secrets = {}
    """Like `env`, the table or any of its values may be a function of the run."""
    oauth: OAuth | None = None
    """`true` stands for an empty table."""
    protocol: Literal["auto", "legacy"] = "auto"
    """With "legacy", it goes straight to the handshake of the revisions up to 2025-11-25."""
    include: tuple[str, ...] = ("*",)
    """Patterns for the tools to offer, by the server's own names for them."""
    exclude: tuple[str, ...] = ()
    resources: bool = True
    """Whether to offer tools that list and read the server's resources, if it has any."""
    prompts: bool = False
    """The same for its prompts."""
    connect_timeout: Seconds = 30
    """To start the server and list its tools."""
    timeout: Seconds = 120
    """For one request. Waiting for a person does not count."""
    max_chars: PositiveInt = 100_000
    """Where the text of a result is cut."""
    trusted: bool = False
    """Whether to believe the server's hints about its tools, and to put its instructions in the prompt."""
    required: bool = False
    """Whether a run fails when the server cannot be reached, or goes on without it."""
    shared: bool = False
    """Whether all tenants use one connection and one sign-in. Only for a server that keeps nothing between calls."""
    per_user: bool | None = None
    """Whether each user has their own connection and sign-in. By default, only where a person signs in."""
    enabled: bool = True

    @field_validator("transport", mode="before")
    @classmethod
    def _other_clients_names(cls, name: Any) -> Any:
        is_streamable = isinstance(name, str) and re.fullmatch(r"(?i)streamable([-_ ]?http)?", name)
        return "http" if is_streamable else name

    @field_validator("oauth", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        return {} if value is True else None if value is False else value

    @field_validator("env", "headers", mode="before")
    @classmethod
    def _numbers_as_text(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {name: str(value) if type(value) is int else value for name, value in table.items()}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command, for a local server, or url, for a remote one")
        given, foreign = ("command", ("headers", "oauth")) if self.command else ("url", ("args", "env", "cwd"))
        for option in foreign:
            if getattr(self, option):
                raise ValueError(f"{option} does not go with {given}. Remove it")
        if (self.kind == "stdio") != bool(self.command):
            raise ValueError(f"the transport {self.transport} does not go with {given}. Remove it")
        if self.url and not ((parts := urlsplit(self.url)).scheme in ("http", "https") and parts.hostname):
            raise ValueError("url must start with http:// or https:// and a host")
        for name, value in revealed(self.headers).items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise ValueError(f"{name!r:.80} is not a header's name")
            if not re.fullmatch(r"[\t -~]*", value.strip()):
                raise ValueError(f"the header {name} holds a line break, or a character outside ASCII")
        if self.shared and (self.per_user or self.varies_by_run):
            raise ValueError("shared does not go with per_user, or with credentials that are functions. Remove it")
        return self

    @property
    def varies_by_run(self) -> bool:
        """Whether some of its credentials are functions."""
        return any(callable(table) or any(map(callable, table.values())) for table in (self.env, self.headers))

    @property
    def is_per_user(self) -> bool:
        if self.per_user is not None:
            return self.per_user
        return self.oauth is not None and self.oauth.grant == "authorization_code"

    @property
    def kind(self) -> Literal["stdio", "http", "sse"]:
        """The transport in use."""
        if self.transport or not self.url:
            return self.transport or "stdio"
        return "sse" if urlsplit(self.url).path.rstrip("/").endswith("/sse") else "http"

    def offers(self, tool: str) -> bool:
        """Whether a tool passes the filters."""
        included = any(fnmatchcase(tool, pattern) for pattern in self.include)
        return included and not any(fnmatchcase(tool, pattern) for pattern in self.exclude)
