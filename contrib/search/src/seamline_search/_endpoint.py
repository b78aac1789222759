"""One request to a search service, of which no more than the cap is read or decompressed."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import httpx

from seamline import Run, ToolError, __version__
from seamline_http import Client

_HEADERS = {"user-agent": f"Mozilla/5.0 (compatible; Seamline/{__version__})", "accept-encoding": "gzip"}


@dataclass(frozen=True)
class Endpoint:
    """Errors give the service's name and never its address, which may hold a password."""

    name: str
    url: httpx.URL
    headers: Mapping[str, str]
    max_bytes: int

    async def get(self, run: Run, parameters: Mapping[str, str]) -> tuple[int, bytes]:
        """The status and the body. What means the same for every service is raised."""
        url, headers = self.url.copy_merge_params(parameters), httpx.Headers(_HEADERS)
        headers.update(self.headers)
        try:
            async with Client.of(run.agent).stream("GET", url, headers=headers) as response:
                self._check(response)
                return response.status_code, await self._body(response)
        except httpx.HTTPError as error:
            raise ToolError(
                f"{self.name} cannot be reached, or broke off ({type(error).__name__}). "
                "Try again later. If it lasts, the user should check the network and search.url."
            ) from None

    def unexpected(self, status: int) -> ToolError:
        return ToolError(f"{self.name} answered with status {status}. The user should check search.url.")

    def _check(self, response: httpx.Response) -> None:
        status, wait = response.status_code, response.headers.get("retry-after", "")
        if status == 429:
            when = f"in {wait} s" if wait.isdecimal() and len(wait) < 8 else "later"
            raise ToolError(f"{self.name} is limiting the rate of searches (status 429). Try again {when}.")
        if status == 401:
            raise ToolError(f"{self.name} wants a login (status 401). The user should check search.headers.")
        if 300 <= status < 400:
            raise ToolError(
                f"{self.name} redirects (status {status}), which is not followed. "
                "The user should set search.url to its final address."
            )
        if status >= 500:
            raise ToolError(f"{self.name} is failing (status {status}). Try again later.")

    async def _body(self, response: httpx.Response) -> bytes:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        sent = bytearray()
        async for chunk in response.stream:
            sent += chunk
            self._bound(sent)
        if response.headers.get("content-encoding", "").lower() in ("", "identity"):
            return bytes(sent)
        with suppress(zlib.error):
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            self._bound(body := inflater.decompress(sent, self.max_bytes + 1))
            if inflater.eof:
                return body
        raise ToolError(f"{self.name}'s compressed answer cannot be read. Try again.")

    def _bound(self, data: bytes | bytearray) -> None:
        if len(data) > self.max_bytes:
            raise ToolError(f"{self.name}'s answer is over {self.max_bytes:,} bytes, the limit in search.max_bytes.")
