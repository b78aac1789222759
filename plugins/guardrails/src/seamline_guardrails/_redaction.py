"""Taking sensitive text out of what a tool returns and says."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self, get_args

from pydantic import model_validator

from seamline import File, Message, Text, ToolCall, ToolResult
from seamline_attachments import masked_file
from seamline_guardrails._finding import Sought, TooMuch, deadline, find
from seamline_guardrails._personal import Kind

_MARK = rf"\[redacted(?: (?:{'|'.join(get_args(Kind))}))?\]"


class Redact(Sought):
    """What to take out of tool results: `patterns` (RE2) and kinds of `personal_data` (True for all)."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.patterns and not self.personal_data:
            raise ValueError("there is nothing to redact. Give patterns or personal_data")
        return self


class Redactor:
    """Redacts for one call. `counts` says how many values of each kind went."""

    def __init__(self, sought: Redact, call: ToolCall, conversation: Sequence[Message]) -> None:
        self.counts = Counter[str]()
        self._sought = sought
        self._call = call
        self._conversation = conversation
        self._withheld: dict[str, TooMuch] = {}  # by the notice that stands in a text's place

    def mask(self, text: str) -> str:
        """For all that the tool says. That includes a child's task, so what the tool was told itself may go on."""
        try:
            return self._clean_text(text, deadline(), keep_known=True)
        except TooMuch as error:
            notice = f"[withheld: it cannot be redacted, since {error}]"
            self._withheld[notice] = error
            return notice

    async def files(self, result: ToolResult) -> ToolResult:
        """The result without anything that is sought in its files. Such a file becomes its redacted text."""
        content = list(result.content)
        for position, part in enumerate(content):
            if isinstance(part, File):
                try:
                    content[position] = await masked_file(part, lambda text: self._clean_text(text, deadline()))
                except TooMuch as error:
                    return self._withhold(error)
        return result.replace(content=tuple(content))

    def result(self, result: ToolResult) -> ToolResult:
        """The result without anything that is sought."""
        for notice, error in self._withheld.items():
            files = [part.plain_text for part in result.content if isinstance(part, File)]
            if notice in result.text or notice in str(result.output) or notice in files:
                return self._withhold(error)
        until = deadline()
        try:
            content = [
                part.replace(text=self._clean_text(part.text, until)) if isinstance(part, Text) else part
                for part in result.content
            ]
            output = self._clean(result.output, until)
            opaque = self._clean(result.opaque, until)
        except TooMuch as error:
            return self._withhold(error)
        return result.replace(content=tuple(content), output=output, opaque=opaque) if self.counts else result

    def _withhold(self, error: TooMuch) -> ToolResult:
        self.counts["withheld"] += 1
        notice = f"The tool ran, but its result is withheld: it cannot be redacted, since {error}. Ask for less."
        return ToolResult.of(notice, is_error=True)

    @cached_property
    def _known(self) -> str:
        """The call's arguments and the user's messages, which the model and the journal have anyway."""
        said = [message.text for message in self._conversation if message.role == "user"]
        return "\n".join([json.dumps(self._call.arguments, ensure_ascii=False), *said])

    def _clean_text(self, text: str, until: float, keep_known: bool = False) -> str:
        spans = sorted(find(self._sought, text, until), key=lambda span: (span.start, -span.end))
        if not spans:
            return text
        # A pattern may match within the mark of an earlier pass.
        marked = {position for mark in re.finditer(_MARK, text) for position in range(*mark.span())}
        pieces = []
        done = 0
        for start, end, kind in spans:
            if marked.issuperset(range(start, end)) or (keep_known and text[start:end] in self._known):
                continue
            if start >= done:
                pieces += [text[done:start], f"[redacted {kind}]" if kind else "[redacted]"]
                self.counts[kind or "pattern"] += 1
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _clean(self, value: Any, until: float) -> Any:
        if isinstance(value, Mapping):
            cleaned = {}
            repeats = Counter[str]()
            for key, item in value.items():
                name = base = self._clean(key, until)
                while name in cleaned:  # two keys that are redacted alike both keep their values
                    repeats[base] += 1
                    name = f"{base} {repeats[base] + 1}"
                cleaned[name] = self._clean(item, until)
            return cleaned
        if isinstance(value, list | tuple):
            return [self._clean(item, until) for item in value]
        if type(value) in (str, int, float):
            text = self._clean_text(str(value), until)
            return value if text == str(value) else text
        return value
