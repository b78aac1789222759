"""The plugin. The SDK is imported only once a server is to be reached."""

from __future__ import annotations

from seamline import Plugin
from seamline_mcp._options import Server, ServerName


class Mcp(Plugin):
    """Use the tools of Model Context Protocol servers."""

    servers: dict[ServerName, Server] = {}
