"""Taking sensitive text out of a tool's result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from seamline import Text, ToolResult
from seamline_guardrails._finding import Sought, TooMuch, deadline, find


class Redact(Sought):
    """What to take out of tool results: `patterns` (RE2) and kinds of `personal_data` (True for all)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.patterns and not self.personal_data:
            raise ValueError("there is nothing to redact. Give patterns or personal_data")
        return self


def redacted(sought: Redact, result: ToolResult) -> tuple[ToolResult, Counter[str]]:
    """The result without what is sought, and how many of each kind went."""
    counts, until = Counter[str](), deadline()

    def clean_text(text: str) -> str:
        pieces, done = [], 0
        for start, end, kind in sorted(find(sought, text, until), key=lambda span: (span.start, -span.end)):
            if start >= done:
                pieces += [text[done:start], f"[redacted {kind}]" if kind else "[redacted]"]
                counts[kind or "pattern"] += 1
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def clean(value: Any) -> Any:
        if isinstance(value, Mapping):
            cleaned, repeats = {}, Counter[str]()
            for key, item in value.items():
                name = base = clean(key)
                while name in cleaned:  # two keys that are redacted alike both keep their values
                    repeats[base] += 1
                    name = f"{base} {repeats[base] + 1}"
                cleaned[name] = clean(item)
            return cleaned
        if isinstance(value, list | tuple):
            return [clean(item) for item in value]
        if type(value) in (int, float):
            return value if (text := clean_text(str(value))) == str(value) else text
        return clean_text(value) if isinstance(value, str) else value

    try:
        content = tuple(p.replace(text=clean_text(p.text)) if isinstance(p, Text) else p for p in result.content)
        changed = result.replace(content=content, output=clean(result.output), opaque=clean(result.opaque))
    except TooMuch as error:
        notice = f"The tool ran, but its result is withheld: it cannot be redacted, since {error}. Ask for less."
        return ToolResult.of(notice, is_error=True), Counter(withheld=1)
    return changed if counts else result, counts
