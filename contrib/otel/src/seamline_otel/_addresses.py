"""Where each signal is sent. There is no default address."""

import os
from typing import Literal
from urllib.parse import urlsplit

from seamline import ConfigError

Signal = Literal["traces", "metrics"]


def url_problem(url: str) -> str | None:
    """It never quotes the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        return "must be an http:// or https:// URL, such as http://localhost:4318"
    return "holds credentials, which logs would show. Send them as headers" if "@" in parts.netloc else None


def address(endpoint: str | None, signal: Signal) -> str | None:
    """The URL from the option, else from the standard variables. Raises ConfigError if those cannot be followed."""
    exporters = _variable(f"OTEL_{signal.upper()}_EXPORTER").lower() or "otlp"
    if _variable("OTEL_SDK_DISABLED").lower() == "true" or "otlp" not in exporters.replace(" ", "").split(","):
        return None
    if endpoint:
        return f"{endpoint.rstrip('/')}/v1/{signal}"
    name, url = _setting(signal, "ENDPOINT")
    if not url:
        return None
    if problem := url_problem(url):
        raise ConfigError(f"{name} {problem}.")
    variable, protocol = _setting(signal, "PROTOCOL")
    if protocol not in ("", "http/protobuf"):
        raise ConfigError(
            f"{variable} is {protocol!r}, but otel speaks http/protobuf. "
            "Set its option 'endpoint' to the collector's HTTP port, or pass it providers from Python."
        )
    return url if signal.upper() in name else f"{url.rstrip('/')}/v1/{signal}"


def has_timeout(signal: Signal) -> bool:
    return bool(_setting(signal, "TIMEOUT")[1])


def _setting(signal: Signal, suffix: str) -> tuple[str, str]:
    """The signal's own variable, else the general one: its name and value."""
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{suffix}"
    name = own if _variable(own) else f"OTEL_EXPORTER_OTLP_{suffix}"
    return name, _variable(name)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
