"""Tools, resources and prompts from Model Context Protocol servers."""

from seamline_mcp._options import OAuth, Server
from seamline_mcp._plugin import Mcp

__all__ = ["Mcp", "OAuth", "Server"]
