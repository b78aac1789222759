"""An address in any of the forms that OLLAMA_HOST takes, as a URL."""

import re

_PORT = 11434
_LISTENERS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}  # one variable serves server and client


def server_url(address: str) -> str:
    scheme, _, rest = address.strip().strip("\"'").rpartition("://")
    place, slash, path = rest.partition("/")
    if place.count(":") > 1 and not re.search(r"[\[@]", place):
        place = f"[{place}]"
    host, port = (found[1], found[2]) if (found := re.fullmatch(r"(.*)(:\d+)", place)) else (place, "")
    if not scheme:
        scheme, port = ("https", port) if host == "ollama.com" else ("http", port or f":{_PORT}")
    path = re.sub(r"/(api|v1)/*$", "", slash + path)  # as copied from the settings of other clients
    return f"{scheme}://{_LISTENERS.get(host, host)}{port}{path}"
