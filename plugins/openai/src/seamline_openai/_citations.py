"""The sources of a reply, which services give in several shapes."""

from collections.abc import Iterable
from typing import Any

from seamline import Citation
from seamline_http import as_object
from seamline_openai._shapes import as_text

MAX_CITATIONS, MAX_QUOTE_CHARS = 500, 1000


def read_citations(sources: Iterable[Any]) -> tuple[Citation, ...]:
    """From annotations, search results or bare addresses. Each source is kept once, with the first title it had."""
    found: dict[str, Citation] = {}
    for source in sources:
        fields = {"url": source} if isinstance(source, str) else as_object(source)
        fields = as_object(fields.get("url_citation")) or fields
        url = as_text(fields.get("url"))
        title = as_text(fields.get("title") or fields.get("filename"))
        quote = as_text(fields.get("content") or fields.get("snippet"))[:MAX_QUOTE_CHARS]
        key = url or title
        is_new = key not in found and len(found) < MAX_CITATIONS
        if key and (is_new or (key in found and not found[key].title and title)):
            found[key] = Citation(url, title, quote)
    return tuple(found.values())
