"""The seam that says who answers a search."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from seamline import Run, hookspec


@dataclass(frozen=True)
class SearchResult:
    """Plain text, as the service gave it. The plugin cleans and shortens it."""

    title: str
    url: str
    snippet: str = ""


class Backend(ABC):
    @abstractmethod
    async def search(self, run: Run, query: str, limit: int) -> Iterable[SearchResult]:
        """The best results first; any beyond `limit` are dropped. Give none only if the service found none.

        Raise `ToolError` to tell the model why there is no answer. It is cancelled after the plugin's `timeout`, and
        may be called again for the same query after a crash.
        """


class SearchSeams(Protocol):
    @hookspec("exclusive")
    def search_backend(self, run: Run) -> Backend | None:
        """Return the backend that answers `web_search`, or None to use the one in the option `backend`.

        Runs for each search. If it raises, the call fails, and the query is not sent to any other backend.
        """
