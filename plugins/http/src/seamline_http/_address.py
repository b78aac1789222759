"""A model server's base URL."""

import re
from urllib.parse import quote

from pydantic_core import Url

from seamline import ConfigError
from seamline_http._wire import Origin

_KEPT = "%/:@!$&'()*+,;=?[]|"  # escapes stay as they are
_PADDED_IPV4 = re.compile(r"\w+://(?=[\d.]+(?:[:/?#]|$))(?:\d+\.)*0\d")


class Address:
    """A base URL, checked and taken apart. `source` names the option or variable that gave it, for errors."""

    def __init__(self, text: str, source: str) -> None:
        url = _parse(text.strip(), source)
        assert url.host and url.port
        self.origin = Origin(url.scheme, url.host.strip("[]"), url.port)
        self.path = (url.path or "").rstrip("/")
        self.shown = f"{url.scheme}://{self.origin.authority}{self.path}"
        """The URL for messages. It has no query, which may hold a key."""
        self._query = url.query

    def target(self, path: str) -> bytes:
        """What a request asks for: a path under this URL, with the queries of both."""
        path, _, query = quote(path, safe=_KEPT).partition("?")
        target = f"{self.path}/{path.lstrip('/')}"
        queries = "&".join(filter(None, (self._query, query)))
        return (f"{target}?{queries}" if queries else target).encode()


def _parse(text: str, source: str) -> Url:
    try:
        url = Url(text)
    except ValueError:
        url = None
    if url and (url.username or url.password):
        raise ConfigError(f"Do not put a user or password in {source}. Give them as a key or a header.")
    # The parser would take "http:///v1" for a host named v1, and drop a line break.
    if not url or url.scheme not in ("http", "https") or not url.port or not _is_plain(text):
        shown = repr(text.rpartition("@")[2].partition("?")[0][:200])
        raise ConfigError(f"{shown} is not a server's URL. Write {source} like http://localhost:8080/v1.")
    if _PADDED_IPV4.match(text):  # the parser would read 010 as 8, and the key would go to another machine
        raise ConfigError(f"The IP address in {source} has a number with a leading zero. Write it without.")
    return url


def _is_plain(text: str) -> bool:
    after_scheme = text.partition(":")[2]
    return text.isprintable() and after_scheme.startswith("//") and not after_scheme.startswith("///")
