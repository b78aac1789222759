"""Sends a provider's requests to its server, and reports every failure as a ModelError."""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import anyio

from seamline import Deltas, ModelError, __version__
from seamline_http._adapting import MAX_ADJUSTMENTS, Adjustment, Lessons
from seamline_http._address import Address
from seamline_http._credentials import Credentials, CredentialSource, Headers, Key
from seamline_http._failures import PROXY_LOGIN, BadReply, ErrorReply, quote, refusal
from seamline_http._json import load_json
from seamline_http._outgoing import HttpRequest, additions, transformed
from seamline_http._plugin import Http, Network
from seamline_http._pool import Exchange
from seamline_http._proxies import is_loopback
from seamline_http._watchdog import Watchdog, WatchedDeltas
from seamline_http._wire import WireError, WireRequest

if TYPE_CHECKING:
    import httpx

    from seamline import Agent

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Signer = Callable[["httpx.Request"], Awaitable[Iterable[str]]]
"""Sets headers on a request that is otherwise final, and gives the secrets among them, which errors then mask."""

MAX_REPLY_BYTES = 256_000_000
MAX_ERROR_BYTES = 65_536
ERROR_BODY_SECONDS = 5.0
DRAIN_SECONDS = 0.25
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": f"seamline/{__version__}"}
# The credentials of the call that is being adapted, so that all its requests and its lessons belong to one key.
_adapting: ContextVar[tuple[Service, Credentials] | None] = ContextVar("seamline_http_adapting", default=None)


class Decoder(Protocol[T_co]):
    """Builds one reply from its bytes. Both methods may raise ErrorReply or BadReply."""

    def feed(self, chunk: bytes) -> bool:
        """Take the next bytes, and say whether the reply has ended."""

    def finish(self) -> T_co:
        """The reply, once no more will come. Raise BadReply with `cut` unless the server marked it as whole."""


class Service:
    """One model server. Making one checks the settings, uses no network, and raises ConfigError.

    The key goes in `key_header`: as a bearer token if that is "authorization", else bare. `headers` are the user's, and
    replace `default_headers` of the same name. Errors mask the key, and each header that is a SecretStr or came from a
    function. `url_source` and `key_source` tell users what to mend, as in "ACME_API_KEY". A path may have a query.
    """

    def __init__(
        self,
        agent: Agent[Any],
        base_url: str,
        *,
        key: Key | None = None,
        key_header: str = "authorization",
        headers: Headers | None = None,
        default_headers: Mapping[str, Key] | None = None,
        sign: Signer | None = None,
        url_source: str = "the base URL",
        key_source: str = "the API key",
    ) -> None:
        self._agent, self._key_source = agent, key_source
        self.address = Address(base_url, url_source)
        self._where = self.address.shown
        self._url_source = url_source
        layers = [{"host": self.address.origin.authority, **_HEADERS}, default_headers or {}, headers or {}]
        self._credentials = CredentialSource(key, key_header, layers, self._where, key_source)
        self._sign = sign
        self._lessons = Lessons()

    @property
    def is_local(self) -> bool:
        """Whether requests go to this machine's loopback, through no proxy."""
        clients = self._agent.wiring.with_role("http").values()
        proxied = any(isinstance(plugin, Http) and plugin.proxy for plugin in clients)
        return is_loopback(self.address.origin.host) and not proxied

    async def adapt(
        self,
        model: str,
        send: Callable[[Mapping[str, Any]], Awaitable[T]],
        diagnose: Callable[[ModelError, Mapping[str, Any]], Adjustment | None],
    ) -> T:
        """Make a call, and make it again without each optional thing that the server refuses.

        `send(learned)` makes the request, as the values of earlier Adjustments, by name, direct. `diagnose(error,
        learned)` gives the Adjustment that answers a refusal, or None. Once a call succeeds, its adjustments are
        announced, and are remembered for this key and model.
        """
        credentials = await self._credentials.get()
        key = credentials.headers.get(self._credentials.key_header, "")
        account = (hashlib.sha256(key.encode()).digest(), model)
        learned = self._lessons.recall(account)
        adjustments: list[Adjustment] = []
        token = _adapting.set((self, credentials))
        try:
            while True:
                try:
                    reply = await send(learned)
                    break
                except ModelError as error:
                    # Without a status the reply had begun, and part of it may have been shown.
                    is_refusal = error.status and error.kind == "rejected" and not error.retryable
                    may_recover = is_refusal and len(adjustments) < MAX_ADJUSTMENTS
                    adjustment = diagnose(error, learned) if may_recover else None
                    if adjustment is None or learned.get(adjustment.name, ...) == adjustment.value:
                        raise
                adjustments.append(adjustment)
                learned = {**learned, adjustment.name: adjustment.value}
        finally:
            _adapting.reset(token)
        if adjustments:
            self._lessons.keep(account, learned)
        for adjustment in adjustments:
            if adjustment.notice:
                self.notify(model, adjustment.notice)
        return reply

    def notify(self, model: str, text: str) -> None:
        """Tell the run of a change to its request, once for each tenant. `text` follows the model's name."""
        self._lessons.notify(model, text)

    async def generate(self, path: str, body: bytes, deltas: Deltas, decoder: Callable[[Deltas], Decoder[T]]) -> T:
        """Like `post`, for a model's reply. `decoder` makes a Decoder that reports to the Deltas it is given.

        Only text, reasoning and arguments keep `http.read_timeout` from running out: pings and empty deltas do not.
        The request first passes the seam `transform_http_request`.
        """
        changed = await transformed(f"{self._where}/{path.lstrip('/').partition('?')[0]}", body)
        return await self._exchange(
            "POST", path, body, lambda watchdog: decoder(WatchedDeltas(deltas, watchdog)), changed
        )

    async def post(self, path: str, body: bytes, decoder: Decoder[T]) -> T:
        """Post JSON to a path under the base URL, and feed the reply to `decoder` as it arrives."""
        return await self._exchange("POST", path, body, partial(_WatchedDecoder, decoder))

    async def post_json(self, path: str, body: bytes) -> Any:
        """Post JSON to a path under the base URL, and give the whole reply as JSON."""
        return await self.post(path, body, _WholeJson())

    async def get(self, path: str) -> Any:
        """The JSON at a path under the base URL."""
        return await self._exchange("GET", path, b"", partial(_WatchedDecoder, _WholeJson()))

    async def _exchange(
        self,
        method: str,
        path: str,
        body: bytes,
        decoder: Callable[[Watchdog], Decoder[T]],
        changed: HttpRequest | None = None,
    ) -> T:
        network = Network.of(self._agent)
        options = network.options
        adapting = _adapting.get()
        credentials = adapting[1] if adapting and adapting[0] is self else await self._credentials.get()
        headers = dict(credentials.headers)
        secrets, remedy = list(credentials.secrets), f"Check {self._key_source}."
        if changed:
            headers.update({name.lower(): value.strip() for name, value in changed.headers.items()})
            secrets += additions(changed, body)
            body = changed.body
        if body:
            headers["content-length"] = str(len(body))
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        target = self.address.target(path)
        repeatable = options.transport is None  # a user's transport sees to its own connections
        request = WireRequest(method, self.address.origin, target, raw_headers, body, network.timeouts, repeatable)
        if self._sign:
            request = await _signed(request, self._sign, secrets)
        watchdog = Watchdog(options.read_timeout, head_start=options.connect_timeout + options.write_timeout)
        try:
            with watchdog.scope:
                exchange = await network.pool.send(request)
                try:
                    watchdog.progress()
                    status = exchange.response.status
                    reply_headers, chunks = _opened(exchange)
                    if 200 <= status < 300:
                        return await _decode(chunks, decoder(watchdog))
                    said = await _error_body(chunks)
                    raise refusal(self._where, status, reply_headers, said, secrets, remedy)
                finally:
                    await exchange.aclose()
        except ErrorReply as error:
            raise refusal(self._where, None, {}, error.body, secrets, remedy) from None
        except BadReply as error:
            sample = f": {quote(error.sample, secrets)}" if error.sample else ""
            remedy = "Try again." if error.cut else f"Check that {self._url_source} names a server of the right kind."
            message = f"{self._where} sent {error.problem}{sample}. {remedy}"
            raise ModelError(message, "transport" if error.cut else "protocol") from None
        except WireError as error:
            raise self._unreachable(error, quote(str(error), secrets), options) from None
        raise ModelError(
            f"{self._where} kept the connection open, but sent no part of a reply for {options.read_timeout:g} s. "
            "Try again, or raise http.read_timeout.",
            "transport",
        )

    def _unreachable(self, error: WireError, cause: str, options: Http) -> ModelError:
        where = self._where
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            remedy = "If a private authority signed it, name that authority's PEM file in the option http.ca."
            return ModelError(
                f"The certificate of {where} is not trusted: {cause}. {remedy}", "transport", retryable=False
            )
        if error.kind == "ProxyError" and cause.startswith("407"):
            return ModelError(f"The proxy for {where} answered {cause}. {PROXY_LOGIN}", "authentication", status=407)
        if error.kind == "ReadTimeout":
            message = f"{where} was silent for {options.read_timeout:g} s. Try again, or raise http.read_timeout."
        elif error.kind == "WriteTimeout":
            remedy = "Try again, or raise http.write_timeout."
            message = f"{where} did not take the request in {options.write_timeout:g} s. {remedy}"
        elif error.kind in ("ConnectError", "ConnectTimeout", "ProxyError"):
            remedy = f"Check that the server is running, {self._url_source}, and any proxy."
            message = f"Cannot connect to {where}: {cause or 'timed out'}. {remedy}"
        else:
            message = f"The connection to {where} broke before the reply was complete: {cause or 'reset'}. Try again."
        return ModelError(message, "transport")


async def _signed(request: WireRequest, sign: Signer, secrets: list[str]) -> WireRequest:
    """The request with the signer's headers. What is secret in them is added to `secrets`."""
    from seamline_http._httpx_bridge import to_httpx

    signable = to_httpx(request)
    secrets += await sign(signable)
    return request._replace(headers=signable.headers.raw)


def _opened(exchange: Exchange) -> tuple[dict[str, str], AsyncIterator[bytes]]:
    """A reply's headers, by their names in lower case, and its body."""
    headers = {name.decode().lower(): value.decode(errors="replace") for name, value in exchange.response.headers}
    if "content-encoding" not in headers:
        return headers, exchange
    from seamline_http._httpx_bridge import decompressed  # we ask for none, but a gateway may compress all the same

    return headers, decompressed(exchange)


async def _decode(chunks: AsyncIterator[bytes], decoder: Decoder[T]) -> T:
    size = 0
    try:
        async for chunk in chunks:
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise BadReply(f"a reply larger than {MAX_REPLY_BYTES // 10**6} MB")
            if decoder.feed(chunk):
                break
        else:
            return decoder.finish()
    except WireError:
        with suppress(BadReply):  # a rude goodbye does not spoil a reply that the server had marked as whole
            return decoder.finish()
        raise
    # Only a body that was read to its end leaves the connection fit for another request.
    with anyio.move_on_after(DRAIN_SECONDS), suppress(WireError):
        async for _ in chunks:
            pass
    return decoder.finish()


async def _error_body(chunks: AsyncIterator[bytes]) -> bytes:
    body = b""
    with anyio.move_on_after(ERROR_BODY_SECONDS), suppress(WireError):
        async for chunk in chunks:
            body += chunk
            if len(body) >= MAX_ERROR_BYTES:
                break
    return body[:MAX_ERROR_BYTES]


class _WatchedDecoder(Generic[T]):
    def __init__(self, decoder: Decoder[T], watchdog: Watchdog) -> None:
        self._decoder, self._watchdog = decoder, watchdog

    def feed(self, chunk: bytes) -> bool:
        self._watchdog.bytes_arrived(chunk)
        return self._decoder.feed(chunk)

    def finish(self) -> T:
        return self._decoder.finish()


class _WholeJson:
    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> bool:
        self._chunks.append(chunk)
        return False

    def finish(self) -> Any:
        return load_json(b"".join(self._chunks))
