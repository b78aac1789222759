"""One secret, and the calls that may have it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator

from seamline import ToolCall

MIN_LENGTH, MAX_LENGTH = 6, 16_000
_Origin = tuple[str, str, int]
# Narrower than any URL parser, so that no tool can find another host in the text than the one judged here.
_ORIGIN = re.compile(
    r"(https?)://((?:\*\.)?[a-z0-9-]+(?:\.[a-z0-9-]+)*|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?(?=[/?#]|\Z)",
    re.IGNORECASE | re.ASCII,
)


class Secret(BaseModel):
    """A value, and where it may go."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    value: SecretStr
    tools: tuple[str, ...] = ()
    """The exact names of the tools that get the value. With none, it is only masked."""
    description: str = ""
    """Tells the model what it is for."""
    arguments: tuple[str, ...] | None = Field(None, min_length=1)
    """The only arguments that may hold it."""
    hosts: tuple[str, ...] | None = Field(None, min_length=1)
    """Where the call's URL must point: `HOST`, `*.DOMAIN` or `HOST:PORT`, over HTTPS unless written with `http://`."""
    url_argument: str = "url"
    """The argument that `hosts` judges."""
    children: bool = False
    """Whether descendants' tools of those names get it too. They may be other functions altogether."""

    if TYPE_CHECKING:  # a type checker would otherwise refuse plain text and lists

        def __init__(
            self,
            *,
            value: str | SecretStr,
            tools: Sequence[str] = ...,
            description: str = ...,
            arguments: Sequence[str] | None = ...,
            hosts: Sequence[str] | None = ...,
            url_argument: str = ...,
            children: bool = ...,
        ) -> None: ...

    @field_validator("value")
    @classmethod
    def _maskable(cls, value: SecretStr) -> SecretStr:
        if len(value.get_secret_value().strip()) < MIN_LENGTH:
            raise ValueError(f"it is empty or under {MIN_LENGTH} characters, so masking it would garble ordinary text")
        if len(value) > MAX_LENGTH:
            raise ValueError(f"it is over {MAX_LENGTH:,} characters. Give the tool a file's path instead")
        return value

    @field_validator("tools")
    @classmethod
    def _exact(cls, tools: tuple[str, ...]) -> tuple[str, ...]:
        for name in tools:
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
                raise ValueError(f"{name!r} is no tool's name. List each tool in full")
        return tools

    @field_validator("hosts")
    @classmethod
    def _origins(cls, hosts: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for host in hosts or ():
            if not _ORIGIN.fullmatch(_with_scheme(host)):
                raise ValueError(f"{host!r} is no host. Write HOST, *.DOMAIN, HOST:PORT or http://HOST, with no path")
        return hosts


def terms(secret: Secret) -> str:
    """Where it may go, for the model."""
    text = f"only for {', '.join(secret.tools)}"
    if secret.arguments:
        text += f", in the argument {' or '.join(secret.arguments)}"
    if secret.hosts:
        text += f", when {secret.url_argument} is at {' or '.join(map(_with_scheme, secret.hosts))}"
    return text


def objection(secret: Secret, placeholder: str, call: ToolCall, in_child: bool) -> str | None:
    """Why this call may not have the value, or None if it may."""
    if not secret.tools:
        return "no tool may have it"
    if in_child and not secret.children:
        return "it is not shared with child agents"
    others = {name: value for name, value in call.arguments.items() if name not in (secret.arguments or ())}
    if (
        call.name not in secret.tools
        or (secret.arguments and holds(others, placeholder))
        or (secret.hosts and not _points_at(call.arguments.get(secret.url_argument), secret.hosts))
    ):
        return f"it is {terms(secret)}"
    return None


def holds(arguments: dict[str, Any], placeholder: str) -> bool:
    return placeholder in json.dumps(arguments)


def _points_at(url: object, hosts: tuple[str, ...]) -> bool:
    if not isinstance(url, str) or not url.isprintable() or " " in url:
        return False
    given = _origin(url)
    return given is not None and any(_covers(_origin(_with_scheme(host)), given) for host in hosts)


def _covers(listed: _Origin | None, given: _Origin) -> bool:
    if listed is None or "*" in given[1] or listed[::2] != given[::2]:
        return False
    return given[1].endswith(listed[1][1:]) if listed[1].startswith("*.") else given[1] == listed[1]


def _origin(url: str) -> _Origin | None:
    if not (match := _ORIGIN.match(url)):
        return None
    scheme = match[1].lower()
    return scheme, match[2].lower(), int(match[3] or (443 if scheme == "https" else 80))


def _with_scheme(host: str) -> str:
    return host if "://" in host else f"https://{host}"
