"""Hiding a server's credentials where it repeats them in what it says.

`env` and `headers` also hold folders, regions and ids. The model may need those, so not every value is hidden.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from seamline_mcp._options import Server, revealed
from seamline_mcp._proxies import MASK, Masks

MIN_LENGTH = 8
_CREDENTIAL_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credentials?|cookie|authorization|signature)(?![a-z])"
    r"|(?<![a-z])(auth|pass|pat|jwt)$",
    re.I,
)
_PLACE_OR_WORD = re.compile(r"(~?/[\w .-]+/|\.\.?/|[a-z]:\\|\w+://).*|[a-z]{1,15}", re.I)
# Whatever the name: a token after its scheme, and the password in a URL.
_WITHIN = re.compile(r"\b(?:bearer|basic) +([\w.~+/=-]+)|://[^\s:/@]*:(\S+)@", re.I)


class Echoes(Masks):
    """The credentials of a server, with the Authorization header that a sign-in has `sent` to it."""

    def __init__(self, server: Server, sent: str = "") -> None:
        super().__init__()
        for secret in _credentials(server, sent):
            if len(secret) >= MIN_LENGTH:
                for form in (secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")):
                    self._masks[form] = MASK


def _credentials(server: Server, sent: str) -> Iterator[str]:
    named = [*revealed(server.env).items(), *revealed(server.headers).items(), ("authorization", sent)]
    if server.url:
        named += [("url", server.url), *parse_qsl(urlsplit(server.url).query)]
    for name, value in named:
        if _CREDENTIAL_NAME.search(name) and not _PLACE_OR_WORD.fullmatch(value.strip()):
            yield value.strip()
        for token, password in _WITHIN.findall(value):
            if not _PLACE_OR_WORD.fullmatch(token):
                yield token
            if password and _PLACE_OR_WORD.fullmatch(password):  # such as "postgres", which other text has too
                yield f":{password}@"
            else:
                yield from (password, unquote(password))
