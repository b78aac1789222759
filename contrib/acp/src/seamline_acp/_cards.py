"""A tool call as an editor shows it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from acp import schema
from pydantic import BaseModel, ConfigDict, Field

from seamline import Call, Question, Text, ToolResult, ToolSpec
from seamline.cli import printable, question_text
from seamline_acp._content import block_of, literal

_BY_EFFECT: dict[str, schema.ToolKind] = {"execute": "execute", "write": "edit", "network": "fetch", "read": "read"}
_TELLING = ("command", "pattern", "query", "path", "url", "question", "task")


class Facts(BaseModel):
    """What a plugin gave on the seam `editor_card`."""

    model_config = ConfigDict(extra="forbid")

    kind: schema.ToolKind | None = None
    path: str | None = None
    line: int | None = Field(default=None, gt=0, lt=2**32)
    old_text: str | None = None
    new_text: str | None = None


@dataclass
class Card:
    id: str
    call: Call
    spec: ToolSpec | None = None
    agents: tuple[str, ...] = ()
    """From the root's child down to the one that called."""
    facts: Facts = field(default_factory=Facts)
    is_shown: bool = False
    """False while a renderer hides the call."""
    changes: list[Any] = field(default_factory=list)
    """The diff that its tool gave once it had made a change."""

    def start(self) -> schema.ToolCallStart:
        return schema.ToolCallStart(**self._fields(), status="pending")

    def asking(self, question: Question) -> schema.ToolCallUpdate:
        """No renderer has a say in it, and it always ends with the whole question."""
        content = [*self._diff(), text_content(question_text(question))]
        return schema.ToolCallUpdate(**self._fields(), status="pending", content=content)

    def finish(
        self, result: ToolResult, for_call: Sequence[Any], for_result: Sequence[Any] | None
    ) -> schema.ToolCallProgress:
        """`for_call` and `for_result` are what renderers gave."""
        content = [] if result.is_error else [*(for_call or self._diff() or self.changes)]
        content += for_result or ()
        if for_result is None or result.is_error:
            for part in result.content:
                shown = Text(literal(part.text)) if isinstance(part, Text) else part
                content.append(schema.ContentToolCallContent(content=block_of(shown)))
        return schema.ToolCallProgress(
            tool_call_id=self.id, status="failed" if result.is_error else "completed", content=content
        )

    def _diff(self) -> list[Any]:
        facts = self.facts
        if facts.path is None or facts.new_text is None:
            return []
        return [schema.FileEditToolCallContent(path=facts.path, old_text=facts.old_text, new_text=facts.new_text)]

    def _fields(self) -> dict[str, Any]:
        arguments, facts = self.call.arguments, self.facts
        about = next((arguments[key] for key in _TELLING if isinstance(arguments.get(key), str)), "")
        title = printable(" ".join(f"{' > '.join([*self.agents, self.call.name])} {about[:1000]}".split()))
        effects = (self.spec and self.spec.effects) or ()
        return {
            "tool_call_id": self.id,
            "title": title if len(title) <= 200 else title[:197] + "...",
            "kind": facts.kind or next((kind for key, kind in _BY_EFFECT.items() if key in effects), "other"),
            "locations": [schema.ToolCallLocation(path=facts.path, line=facts.line)] if facts.path else None,
            "raw_input": dict(arguments),
        }


def text_content(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=block_of(Text(literal(text))))
