"""Follows a URL to its document, judging each hop, and reads no more of it than the cap."""

import zlib
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

import httpx

from seamline import ToolError
from seamline_fetch._addresses import Guard
from seamline_fetch._network import CONNECT_FAILURES, FAILURES, Network

MAX_URL_CHARS = 8_000
_MAX_ADDRESSES = 4
_REDIRECTS = (301, 302, 303, 307, 308)
_BINARY = ("image/", "audio/", "video/", "font/", "application/zip", "application/gzip")


@dataclass(frozen=True)
class Document:
    url: str
    status: int
    media_type: str
    charset: str | None
    body: bytes | None
    """None if its type says that it is not text."""
    cut: bool

    @property
    def heading(self) -> str:
        return f"{self.url} ({self.status}, {self.media_type or 'no content type'})"


async def download(
    text: str,
    guard: Guard,
    network: Network,
    max_bytes: int,
    max_redirects: int,
    on_new_host: Callable[[str, str], Awaitable[None]],
) -> Document:
    """`on_new_host` gets the host and the URL of a redirect that leaves the hosts so far, and may refuse it."""
    url = _parse(text.strip(), None)
    hosts = {_host(url)}
    for hop in range(max_redirects + 1):
        if _host(url) not in hosts:
            await on_new_host(_host(url), _shown(url))
            hosts.add(_host(url))
        try:
            async with AsyncExitStack() as stack:
                response = await _get(url, guard, network, stack)
                if response.status_code not in _REDIRECTS or "location" not in response.headers:
                    return await _read(url, response, max_bytes)
        except FAILURES as error:
            reason = str(error) or ("timed out" if "Timeout" in type(error).__name__ else "the connection broke")
            raise ToolError(f"Cannot fetch {_shown(url)}: {reason}.") from None
        except ToolError as error:
            raise ToolError(f"After a redirect to {_shown(url)}: {error}" if hop else str(error)) from None
        url = _parse(response.headers.get_list("location")[0], url)
    raise ToolError(f"Gave up after {max_redirects} redirects. The next was to {_shown(url)}")


def _parse(text: str, base: httpx.URL | None) -> httpx.URL:
    subject = "The URL" if base is None else "The URL that the server redirects to"
    if len(text) > MAX_URL_CHARS:
        raise ToolError(f"{subject} is longer than {MAX_URL_CHARS:,} characters.")
    try:
        url = httpx.URL(text) if base is None else base.join(text)
        if url.scheme not in ("http", "https") or not url.host:
            raise ToolError(f"{subject} must begin with http:// or https://, and name a host.")
        if url.port is not None and not 0 < url.port < 65_536:
            raise ValueError
    except (httpx.InvalidURL, ValueError):  # their text may quote part of a secret, which could not be masked
        raise ToolError(f"{subject} is not valid. Check its host and port, and escape odd characters.") from None
    return url


def _host(url: httpx.URL) -> str:
    return url.host.lower().removeprefix("www.")


def _shown(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b""))


async def _get(url: httpx.URL, guard: Guard, network: Network, stack: AsyncExitStack) -> httpx.Response:
    addresses = await guard.addresses(url.raw_host.decode().lower())
    # One of the other family comes second, since a whole family may be unreachable.
    addresses[1:] = sorted(addresses[1:], key=lambda address: address.version == addresses[0].version)
    *others, last = addresses[:_MAX_ADDRESSES]
    for address in others:
        try:
            return await network.get(url, address, stack)
        except CONNECT_FAILURES:
            continue
    return await network.get(url, last, stack)


async def _read(url: httpx.URL, response: httpx.Response, limit: int) -> Document:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()[:100]
    body, cut = None, False
    if not media_type.startswith(_BINARY) or media_type.endswith("+xml"):
        assert isinstance(response.stream, httpx.AsyncByteStream)
        sent = bytearray()
        async for chunk in response.stream:
            sent += chunk
            if cut := len(sent) > limit:
                break
        body = _inflate(bytes(sent), response.headers.get("content-encoding", "").strip().lower(), limit + 1, cut)
        body, cut = body[:limit], cut or len(body) > limit
    return Document(_shown(url), response.status_code, media_type, response.charset_encoding, body, cut)


def _inflate(data: bytes, encoding: str, limit: int, cut: bool) -> bytes:
    """At most `limit` bytes are ever made, however much the data stands for."""
    if encoding in ("", "identity") or not data:
        return data
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise ToolError(f"The server used the encoding {encoding[:40]!r}, which was not asked for and cannot be read.")
    bare = encoding == "deflate" and (data[0] & 15 != 8 or int.from_bytes(data[:2]) % 31 != 0)
    body = bytearray()
    for _ in range(1_000):  # gzip may come as several members
        inflater = zlib.decompressobj(-zlib.MAX_WBITS if bare else zlib.MAX_WBITS | 32)
        try:
            body += inflater.decompress(data, limit - len(body))
        except zlib.error:
            break
        if len(body) >= limit or (cut and not inflater.eof):
            return bytes(body)
        if not inflater.eof:
            break
        if not (data := inflater.unused_data).startswith(b"\x1f\x8b"):
            return bytes(body)
    raise ToolError("The server's compressed answer is damaged or incomplete. Try again, or try another source.")
