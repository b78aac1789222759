"""A server's answers as short text for the model."""

import re
from collections.abc import Sequence
from typing import Any

MAX_HOVER = 4000


def clip(text: str, limit: int) -> str:
    """Cut between words, so that a secret is either whole, for the plugins that mask it, or absent."""
    if len(text) <= limit:
        return text
    words = text[: limit + 1]
    return words[: max(words.rfind(" "), words.rfind("\n"), 0)] + "…"


def listing(lines: Sequence[object], limit: int, total: int | None = None) -> str:
    shown = [str(line) for line in lines[:limit]]
    more = (len(lines) if total is None else total) - len(shown)
    return "\n".join([*shown, *([f"[{more:,} more not shown.]"] if more else [])])


def hover_text(answer: Any) -> str:
    contents = (answer or {}).get("contents") or []
    parts = contents if isinstance(contents, list) else [contents]
    return clip("\n\n".join(part if isinstance(part, str) else part["value"] for part in parts).strip(), MAX_HOVER)


def completion_lines(answer: Any, text: str) -> list[str]:
    """Those that continue the last word of `text`. One that would add an import may come from any file, so it goes."""
    items = answer["items"] if isinstance(answer, dict) else answer or []
    begun, lines = re.split(r"\W", text)[-1].casefold(), []
    for item in sorted(items, key=lambda item: item.get("sortText") or item["label"]):
        name = (item.get("filterText") or item["label"]).strip().lstrip(".")
        if name.casefold().startswith(begun) and not item.get("additionalTextEdits"):
            line = ": ".join(filter(None, [item["label"], item.get("detail")]))
            lines.append(clip(" ".join(line.split()), 200))
    return list(dict.fromkeys(lines))
