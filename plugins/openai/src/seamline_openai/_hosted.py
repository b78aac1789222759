"""What a hosted tool did, read from its item in Responses."""

from typing import Any

from seamline import HostedUse
from seamline_http import as_object
from seamline_openai._shapes import as_text, one_or_many

HOSTED_ITEMS = ("web_search_call", "code_interpreter_call")


def hosted_use(item: dict[str, Any], opaque: Any = None) -> HostedUse:
    if item.get("type") == "code_interpreter_call":
        outputs = map(as_object, one_or_many(item.get("outputs") or []))
        logs = [as_text(output.get("logs")) or f"[{output.get('type')}]" for output in outputs]
        return HostedUse("code_execution", as_text(item.get("code")), "\n".join(logs), opaque)
    action = as_object(item.get("action"))
    queries = one_or_many(action.get("queries") or action.get("query"))
    asked = [*queries, action.get("pattern"), action.get("url"), item.get("arguments")]  # xAI has only the last
    sources = [as_object(source).get("url") for source in one_or_many(action.get("sources"))]
    return HostedUse("web_search", _lines(asked), _lines(sources), opaque)


def is_search(item: dict[str, Any]) -> bool:
    """Only a search has a fee. Opening a page and looking through it cost their tokens."""
    return as_object(item.get("action")).get("type", "search") == "search" and item.get("status") != "failed"


def _lines(values: list[Any]) -> str:
    return "\n".join(filter(None, map(as_text, values)))
