"""The tool `web_search`, over DuckDuckGo, SearXNG or a backend of your own."""

from seamline_search._backend import Backend, SearchResult
from seamline_search._plugin import Search

__all__ = ["Backend", "Search", "SearchResult"]
