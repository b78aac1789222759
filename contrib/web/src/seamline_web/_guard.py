"""What a request must pass before its body is read."""

from __future__ import annotations

import hmac
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from anyio.to_thread import run_sync
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Message, Receive, Send

from seamline import ConfigError
from seamline_web._refusals import Refusal

LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; connect-src 'self'; "
    b"font-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


@dataclass(frozen=True)
class Caller:
    """Who sent a request. It sees nothing of another `tenant`.

    Args:
        user: Owns the sessions that it starts, and sees no others. Staff may be None: their sessions have no owner.
        deps: For the runs of its own sessions. Another's run never gets them.
        staff: It sees all of the tenant, and what has no owner.
        name: Who is recorded as answering. The default is the user.
        model: For the runs that it starts, in place of the agent's.
        settings: For those runs, laid over the agent's.
    """

    tenant: str = ""
    user: str | None = "web"
    deps: Any = field(default=None, repr=False)
    _: KW_ONLY
    staff: bool = False
    name: str = ""
    model: str | None = None
    settings: Mapping[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.staff, bool):  # the text "false" must not make anybody staff
            raise ConfigError(f"staff must be True or False, not {self.staff!r:.80}.")
        _check_name("tenant", self.tenant, least=0)
        _check_name("name", self.name, least=0)
        if not (self.staff and self.user is None):
            _check_name("user", self.user, least=1)

    @property
    def by(self) -> str:
        """Who is recorded as answering and resuming."""
        return self.name or self.user or "staff"


def _check_name(what: str, name: object, least: int) -> None:
    if not (isinstance(name, str) and least <= len(name) <= 200 and name.isprintable()):
        raise ConfigError(f"A {what} must be {least} to 200 printable characters, not {name!r:.80}.")


Identify = Callable[[Request], Caller | Awaitable[Caller | None] | None]


def by_token(token: str, name: str) -> Identify:
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError("The token must be printable ASCII with no spaces, and not empty. Choose another.")
    caller = Caller(user=None, staff=True, name=name)  # so it shares sessions and notes with the command line

    async def identify(request: Request) -> Caller:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode()):
            return caller
        message = "The token is missing or wrong. Send the server's token as Authorization: Bearer TOKEN."
        raise Refusal(401, message, {"WWW-Authenticate": "Bearer"})

    return identify


async def caller_of(request: Request, identify: Identify) -> Caller:
    found = identify(request) if inspect.iscoroutinefunction(identify) else await run_sync(identify, request)
    caller = await found if inspect.isawaitable(found) else found
    if caller is None:
        raise Refusal(401, "The request does not say who sent it. Sign in.", {"WWW-Authenticate": "Bearer"})
    if not isinstance(caller, Caller):
        raise TypeError(f"identify must return a Caller or None, not {type(caller).__name__}.")
    return caller


class Sites:
    """Host stops a name that was rebound to this address, and Origin stops another site's page."""

    def __init__(self, hosts: Iterable[str] | None, origins: Iterable[str]) -> None:
        if isinstance(hosts, str) or isinstance(origins, str):
            raise ConfigError("hosts= and origins= take lists, not one text.")
        self._hosts = None if hosts is None else {host.lower() for host in hosts}
        self._origins = {origin.lower().rstrip("/") for origin in origins}
        for host in self._hosts or ():
            if not re.fullmatch(r"[\w.-]+|\[[0-9a-f:.]+\]", host):
                raise ConfigError(f"{host!r:.80} is not a host's name. Give it with no scheme, port or wildcard.")

    def check(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        if self._hosts is not None and re.sub(r":\d+$", "", host) not in self._hosts:
            raise Refusal(403, f"This server does not answer to the Host {host!r:.80}. Allow it with --allow-host.")
        origin = headers.get("origin", f"http://{host}").lower()
        if origin not in (f"http://{host}", f"https://{host}") and origin not in self._origins:
            raise Refusal(403, f"Pages of the Origin {origin!r:.80} may not call this server. List it in origins=.")


def limited(receive: Receive, headers: Headers, most: int) -> Receive:
    """Refuses at once a body that declares too many bytes, and any other as soon as it has sent them."""
    size = 0

    def check(length: float) -> None:
        if length > most:
            raise Refusal(413, f"The body is larger than {most:,} bytes. Send less text, or smaller attachments.")

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        check(size := size + len(message.get("body", b"")))
        return message

    if re.fullmatch(r"[0-9]+", declared := headers.get("content-length", "")):
        check(float(declared))
    return counting


def hardened(send: Send) -> Send:
    async def with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *_HEADERS]}
        await send(message)

    return with_headers
