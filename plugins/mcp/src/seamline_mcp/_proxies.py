"""The proxy settings that a local server inherits, and hiding their passwords in what it says."""

from __future__ import annotations

import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

MASK = "**********"
MIN_BARE_PASSWORD = 6  # a shorter one is hidden only in its URL, or it would be found inside ordinary words
_PROXY = re.compile(r"(https?|ftp|all|no)_proxy", re.I)
# A proxy that inspects TLS is of no use without its certificate.
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# Not urlsplit: people leave out the scheme, and type @, / or # in a password without escaping it.
_CREDENTIALS = re.compile(r"(?:[\w+.-]+://)?+(?P<user>[^:]*):(?P<password>.+)@")
_SENT_BACK = ("requestState", "nextCursor")  # the server must get these again as they were


def inherited(own: Mapping[str, str]) -> dict[str, str]:
    """This process's settings, but for those that the server has its `own` of, in upper or lower case."""
    overridden = {name.upper() for name in own}
    return {
        name: value
        for name, value in os.environ.items()
        if (_PROXY.fullmatch(name) or name in _CERTIFICATES) and name.upper() not in overridden
    }


class Masks:
    """Secret texts, each with what takes its place."""

    def __init__(self) -> None:
        self._masks: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._masks)

    def hide(self, text: str) -> str:
        for secret in sorted(self._masks, key=len, reverse=True):
            text = text.replace(secret, self._masks[secret])
        return text

    def hide_in(self, data: Any, key: str = "") -> Any:
        """In each text of a protocol message."""
        if isinstance(data, dict):
            return {name: self.hide_in(value, name) for name, value in data.items()}
        if isinstance(data, list):
            return [self.hide_in(value) for value in data]
        if not isinstance(data, str) or key in _SENT_BACK:
            return data
        if key == "blob":  # a resource in base64, which the model gets decoded if it is text
            with suppress(ValueError):
                return b64encode(self.hide(b64decode(data).decode()).encode()).decode()
        return self.hide(data)


class ProxyPasswords(Masks):
    """The passwords in an environment's proxy URLs: as typed, escaped, unescaped, and as in an HTTP header."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        super().__init__()
        for name, url in environment.items():
            found = _PROXY.fullmatch(name) and _CREDENTIALS.match(url.strip())
            if not found:
                continue
            plain = unquote(found["password"])
            in_json = json.dumps(found["password"])[1:-1]
            for password in (found["password"], plain, in_json, quote(os.fsencode(plain), safe="")):
                self._masks[f":{password}@"] = f":{MASK}@"
                if len(password) >= MIN_BARE_PASSWORD:
                    self._masks[password] = MASK
            self._masks[b64encode(os.fsencode(f"{unquote(found['user'])}:{plain}")).decode()] = MASK
