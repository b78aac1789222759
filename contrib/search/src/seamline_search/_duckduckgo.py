"""DuckDuckGo's page for browsers without JavaScript. It has no API for web results."""

from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

import anyio

from seamline import Run, ToolError
from seamline_search._backend import Backend, SearchResult
from seamline_search._endpoint import Endpoint

URL = "https://html.duckduckgo.com/html/"
_BLOCKED = (
    "DuckDuckGo {}, as it does when it takes searches for a robot's or they come too fast. "
    "Do not search again now. The user can wait, or switch to SearXNG."
)


@dataclass(frozen=True)
class DuckDuckGo(Backend):
    endpoint: Endpoint
    language: str | None

    async def search(self, run: Run, query: str, limit: int) -> list[SearchResult]:
        # A word that starts with ! would redirect to another site.
        words = [f'"{word}"' if word.startswith("!") and '"' not in word else word for word in query.split()]
        region = {"kl": self.language} if self.language else {}
        status, body = await self.endpoint.get(run, {"q": " ".join(words), **region})
        if status not in (200, 202, 403, 418):
            raise self.endpoint.unexpected(status)
        return await anyio.to_thread.run_sync(_read, status, body, abandon_on_cancel=True)


def _read(status: int, body: bytes) -> list[SearchResult]:
    from bs4 import BeautifulSoup, ParserRejectedMarkup

    try:
        page = BeautifulSoup(f"<html>{body.decode(errors='replace')}", "html.parser")
    except ParserRejectedMarkup:
        page = BeautifulSoup()
    if page.select_one('#challenge-form, [class*="anomaly-modal"]'):
        raise ToolError(_BLOCKED.format("asks for a captcha"))
    if status != 200:
        raise ToolError(_BLOCKED.format(f"refused the search (status {status})"))
    results = []
    for block in page.select(".result:not(.result--ad)"):
        if (link := block.select_one("a.result__a[href]")) and (url := _target(str(link["href"]))):
            snippet = block.select_one(".result__snippet")
            results.append(SearchResult(link.get_text(), url, snippet.get_text() if snippet else ""))
    if not results and not page.select_one(".no-results, .result--no-result, .result--ad"):
        raise ToolError(
            "DuckDuckGo's answer is not a page of results that can be read; its layout may have changed. "
            "The user should check search.url, or switch to SearXNG."
        )
    return results


def _target(link: str) -> str | None:
    """Links lead through DuckDuckGo's own redirect."""
    try:
        parts = urlsplit(link)
    except ValueError:
        return None
    if parts.hostname in (None, "duckduckgo.com") and parts.path == "/l/":
        return parse_qs(parts.query).get("uddg", [""])[0]
    return link
