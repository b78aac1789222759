"""What the model is told about a script."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from seamline import File, Image, Text, ToolResult
from seamline_attachments import read
from seamline_codemode._functions import Function
from seamline_codemode._limits import MAX_IMAGES

_MAX_FAILURES_LISTED = 10


@dataclass
class ScriptCall:
    """A call that a script has written. It has a result once it was awaited."""

    number: int
    function: Function
    arguments: dict[str, Any]
    result: ToolResult | None = None

    @property
    def is_in_doubt(self) -> bool:
        """Whether nobody knows if it took effect, and a second try could do harm."""
        is_unknown = self.result is not None and self.result.outcome in ("timeout", "interrupted")
        return is_unknown and self.function.spec.replay != "idempotent"

    def __str__(self) -> str:
        shown = f"{self.function.name}({_shortened(json.dumps(self.arguments, ensure_ascii=False), 100)})"
        if self.result is None:
            return shown
        if self.result.is_error:
            return f"{shown}: {self.result.outcome}: {_shortened(self.result.text, 300)}"
        return f"{shown}: ok"


@dataclass
class Report:
    """Collects what became of a script, apart from what it printed."""

    calls: list[ScriptCall] = field(default_factory=list)
    calls_reached: int = 0  # how many the furthest attempt started
    attachments: list[Image | File] = field(default_factory=list)
    error: str = ""

    def started(self) -> list[ScriptCall]:
        return [call for call in self.calls if call.result]

    @property
    def final(self) -> ToolResult | None:
        """The result of a tool that has finished the run."""
        return next((call.result for call in self.calls if call.result and call.result.final), None)

    async def take_text(self, result: ToolResult) -> str:
        """A result as the script gets it. A file comes as its text. What has none is kept for the model."""
        texts = []
        for part in result.content:
            if isinstance(part, Text):
                texts.append(part.text)
            elif isinstance(part, File):
                texts.append(await self._file_text(part))
            else:
                texts.append(self._keep(part, "image"))
        return "\n".join(texts)

    async def _file_text(self, file: File) -> str:
        reading = await read(file)
        if not reading.text:
            return self._keep(file, "file")
        return f"{reading.text}\n[Incomplete: {reading.problem}.]" if reading.hides_text else reading.text

    def _keep(self, part: Image | File, noun: str) -> str:
        if len(self.attachments) >= MAX_IMAGES:
            return f"[{noun} left out: a script shows at most {MAX_IMAGES}]"
        self.attachments.append(part)
        return f"[{noun} {len(self.attachments)}]"

    def result(self, printed: str, printed_chars: int) -> ToolResult:
        sections = [printed.rstrip("\n")]
        if printed_chars > len(printed):
            sections[0] += f"\n[Cut: this is the first {len(printed):,} of {printed_chars:,} characters. Print less.]"
        final = self.final
        if self.error:
            sections += [self.error, self._all_calls()]
        elif final:
            sections += [final.text, self._failures()]
        else:
            sections += [self._failures(), self._never_awaited()]
        text = "\n\n".join(filter(None, sections)) or "The script printed nothing."
        result = ToolResult((Text(text), *self.attachments), is_error=bool(self.error))
        if final and not self.error:
            return result.replace(final=True, output=final.output)
        return result

    def _all_calls(self) -> str:
        """After an error the model writes another script, and must know what not to do again."""
        started = self.started()
        lines = _listing("Calls made before the script ended, which are not undone:", started)
        if self.calls_reached > len(started):
            lines += f"\nAn earlier attempt at this script got further: it may have made {self.calls_reached} calls."
        return lines.strip()

    def _failures(self) -> str:
        """A script may catch an error and say nothing, which must not hide a refusal or its reason."""
        failed = [call for call in self.calls if call.result and call.result.is_error]
        return _listing(f"Calls that failed ({len(failed)}):", failed[:_MAX_FAILURES_LISTED])

    def _never_awaited(self) -> str:
        forgotten = [call for call in self.calls if not call.result]
        heading = f"Calls that did not run, because they were never awaited ({len(forgotten)}):"
        return _listing(heading, forgotten[:_MAX_FAILURES_LISTED])


def _listing(heading: str, calls: list[ScriptCall]) -> str:
    if not calls:
        return ""
    return "\n".join([heading, *(f"- {call}" for call in calls)])


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[:limit] + "..."
