"""A SearXNG instance's JSON API."""

import json
from dataclasses import dataclass
from typing import Any

from seamline import Run, ToolError
from seamline_search._backend import Backend, SearchResult
from seamline_search._endpoint import Endpoint
from seamline_search._listing import one_line

_ENABLE_JSON = "Its operator must list json under search.formats in settings.yml, and let this client past any captcha."


@dataclass(frozen=True)
class SearXng(Backend):
    endpoint: Endpoint
    language: str | None

    async def search(self, run: Run, query: str, limit: int) -> list[SearchResult]:
        # A word that starts with !! would redirect to another site.
        words = [f'"{word}"' if word.startswith("!!") else word for word in query.split()]
        language = {"language": self.language} if self.language else {}
        status, body = await self.endpoint.get(run, {"q": " ".join(words), "format": "json", **language})
        if status == 403:
            raise ToolError(f"SearXNG refused to answer in JSON (status 403). {_ENABLE_JSON}")
        if status != 200:
            raise self.endpoint.unexpected(status)
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError):
            raise ToolError(f"SearXNG's answer is not JSON. If search.url is right: {_ENABLE_JSON}") from None
        if not isinstance(answer, dict) or not isinstance(found := answer.get("results"), list):
            raise ToolError("SearXNG's answer has no list of results. The user should check search.url.")
        if not found and isinstance(failed := answer.get("unresponsive_engines"), list) and failed:
            engines = "; ".join(": ".join(map(str, item)) if isinstance(item, list) else str(item) for item in failed)
            raise ToolError(f"SearXNG found nothing, and engines failed ({one_line(engines, 300)}). Try again later.")
        return [SearchResult(_text(item, "title"), _text(item, "url"), _text(item, "content")) for item in found]


def _text(item: Any, key: str) -> str:
    return value if isinstance(item, dict) and isinstance(value := item.get(key), str) else ""
