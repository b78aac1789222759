"""Saying what went wrong with a server, without its secrets."""

from __future__ import annotations

import os
from urllib.parse import parse_qsl, urlsplit

from pydantic import ValidationError

from seamline import SeamlineError
from seamline_mcp._options import Server, revealed
from seamline_mcp._proxies import MASK, ProxyPasswords


class Unreachable(SeamlineError):
    """A server cannot be used. The text completes "MCP server 'NAME' is unavailable: "."""


def leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def cause_of(error: BaseException) -> str:
    error = leaf(error)
    if isinstance(error, Unreachable):
        return str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its reply does not follow the protocol ({'.'.join(map(str, first['loc']))}: {first['msg']})."
    text = str(error) or type(error).__name__
    if error.__cause__ and (detail := str(leaf(error.__cause__))) not in text:
        text = f"{text} ({detail})"
    return text.rstrip(".") + "."


def redact(server: Server, text: str) -> str:
    """Hide the configured secrets. Values too short to be secret, such as "1" or "debug", stay."""
    own = revealed(server.env)
    values = [*own.values(), *revealed(server.headers).values()]
    if server.oauth and server.oauth.client_secret:
        values.append(server.oauth.client_secret.get_secret_value())
    values += [value.partition(" ")[2] for value in values if value.lower().startswith(("bearer ", "basic "))]
    if server.url:
        url = urlsplit(server.url)
        text = text.replace(server.url, f"{url.scheme}://{url.netloc.rpartition('@')[2]}")
        values += [url.password or "", *(value for _, value in parse_qsl(url.query))]
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= 8:
            text = text.replace(value, MASK)
    return ProxyPasswords(own).hide(ProxyPasswords(os.environ).hide(text))
