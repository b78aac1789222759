"""Where the database is. Nothing that this module says holds the password."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from urllib.parse import quote

from seamline import ConfigError

_DEFAULTS = {
    "fallback_application_name": "seamline",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
_FORMS = (
    "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an @, %2F for a / and %25 for a % inside a "
    "part, or host=HOST dbname=DATABASE user=USER password='PASSWORD'."
)


def _parse(url: str) -> dict[str, str] | None:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    # libpq would take the rest of such a password for the host or the database, which errors name.
    if "\0" in url or re.match(r"postgres(ql)?://[^@/]*[@/].*@", url, re.DOTALL):
        return None
    with suppress(psycopg.Error, UnicodeError):  # libpq's own message quotes the text
        parts = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        if parts and re.fullmatch(r"[\d,]*", parts.get("port", "")):
            return parts
    return None


class Address:
    def __init__(self, url: str) -> None:
        if (parts := _parse(url.strip())) is None:
            raise ConfigError(f"The option postgres.url is malformed (not shown: it may hold a password). {_FORMS}")
        timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10")}
        self.parameters = _DEFAULTS | timeout | parts | {"client_encoding": "UTF8"}
        secrets = filter(None, [parts.get("password"), parts.get("sslpassword"), os.environ.get("PGPASSWORD")])
        self._secrets = sorted({form for s in secrets for form in (s, quote(s, safe=""))}, key=len, reverse=True)

    def __str__(self) -> str:
        shown = [key for key in ("service", "host", "hostaddr", "port", "dbname", "user") if key in self.parameters]
        return self.masked(" ".join(f"{key}={self.parameters[key]}" for key in shown))

    def masked(self, text: str) -> str:
        for secret in self._secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text
