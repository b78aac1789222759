"""A tool call as an editor shows it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acp import schema

from seamline import Image, Question, Text, ToolResult, ToolSpec
from seamline.cli import printable, question_text
from seamline_acp._content import block_of, literal

MAX_COMPARED_BYTES = 1_000_000
_KINDS: dict[str, schema.ToolKind] = {
    "list_files": "search",
    "search_files": "search",
    "web_search": "search",
    "recall": "search",
    "todo_write": "think",
    "goal_update": "think",
}
_BY_EFFECT: dict[str, schema.ToolKind] = {"execute": "execute", "write": "edit", "network": "fetch", "read": "read"}
_TELLING = ("command", "pattern", "query", "path", "url", "question", "task")


@dataclass
class Card:
    id: str
    name: str
    arguments: Mapping[str, Any]
    spec: ToolSpec | None = None
    agents: tuple[str, ...] = ()
    """From the root's child down to the one that called."""
    before: str | None = None
    """The file that `write_file` replaces. It is shown only once the gates have let the call through."""
    secret: bool = False

    def start(self) -> schema.ToolCallStart:
        return schema.ToolCallStart(**self._fields(), status="pending")

    def asking(self, question: Question) -> schema.ToolCallUpdate:
        self.secret = "[hidden]" in question.detail  # as the workspace writes the lines of a secret file
        self.look()
        content = [*self._diff(), text_content(question_text(question))]
        return schema.ToolCallUpdate(**self._fields(), status="pending", content=content)

    def finish(self, result: ToolResult) -> schema.ToolCallProgress:
        content = [] if result.is_error else self._diff()
        for part in result.content:
            shown = part if isinstance(part, Image) else Text(literal(part.text))
            content.append(schema.ContentToolCallContent(content=block_of(shown)))
        return schema.ToolCallProgress(
            tool_call_id=self.id, status="failed" if result.is_error else "completed", content=content
        )

    def look(self) -> None:
        """Note what `write_file` is about to replace, if that is text inside the workspace."""
        self.before = None
        if self.name == "write_file" and not self.secret and (root := self._root) and (path := self._path):
            try:
                inside = Path(path).resolve().is_relative_to(root)
                if inside and os.path.isfile(path) and os.path.getsize(path) <= MAX_COMPARED_BYTES:
                    self.before = Path(path).read_bytes().decode()
            except (OSError, ValueError, RuntimeError):
                return

    @property
    def _root(self) -> str | None:
        """A workspace tool's version names its root, which for a child or an earlier run is not the editor's folder."""
        root = self.spec.version.partition("workspace at ")[2] if self.spec else ""
        return root if os.path.isabs(root) else None

    @property
    def _path(self) -> str | None:
        path, root = self.arguments.get("path"), self._root
        return os.path.normpath(os.path.join(root, path)) if root and isinstance(path, str) else None

    def _diff(self) -> list[Any]:
        old, new = {
            "edit_file": (self.arguments.get("old"), self.arguments.get("new")),
            "write_file": (self.before, self.arguments.get("content")),
        }.get(self.name, (None, None))
        if (path := self._path) and isinstance(new, str) and isinstance(old, str | None):
            return [schema.FileEditToolCallContent(path=path, old_text=old, new_text=new)]
        return []

    def _fields(self) -> dict[str, Any]:
        about = next((value for key in _TELLING if isinstance(value := self.arguments.get(key), str)), "")
        title = printable(" ".join(f"{' > '.join([*self.agents, self.name])} {about[:1000]}".split()))
        effects = (self.spec and self.spec.effects) or ()
        kind = _KINDS.get(self.name) or next((kind for key, kind in _BY_EFFECT.items() if key in effects), "other")
        line = self.arguments.get("start_line")
        line = line if type(line) is int and 0 < line < 2**32 else None
        return {
            "tool_call_id": self.id,
            "title": title if len(title) <= 200 else title[:197] + "...",
            "kind": kind,
            "locations": [schema.ToolCallLocation(path=path, line=line)] if (path := self._path) else None,
            "raw_input": dict(self.arguments),
        }


def text_content(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=block_of(Text(literal(text))))
