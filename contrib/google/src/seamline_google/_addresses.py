"""The addresses of Google's services."""

import re

from seamline import ConfigError


def versioned(url: str, version: str, more: str = "") -> str:
    """The URL with a version at the end of its path, unless it has one, and `more` after that."""
    path, mark, query = url.strip().partition("?")
    path = path.rstrip("/")
    if not re.search(r"[^/]/v\d+((alpha|beta)\d*)?$", path):
        path = f"{path}/{version}"
    return f"{path}{more}{mark}{query}"


def vertex_url(location: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]*", location):
        remedy = "Set google.location or GOOGLE_CLOUD_LOCATION to one such as global or europe-west4."
        raise ConfigError(f"{location!r:.80} is not a location of Google Cloud. {remedy}")
    if location == "global":
        return "https://aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"
