"""The plugin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from seamline import Plugin, Provider, hookimpl
from seamline_google._api import GeminiApiProvider
from seamline_google._options import Options
from seamline_google._vertex import VertexProvider

if TYPE_CHECKING:
    from seamline import Agent


class Google(Plugin, Options):
    """Serve `google:MODEL` from the Gemini API, and `vertex:MODEL` from Vertex AI."""

    require: ClassVar[tuple[str, ...]] = ("http", "retry", "attachments")

    @hookimpl
    def models(self, agent: Agent[Any]) -> dict[str, Provider]:
        return {"google": GeminiApiProvider(agent, self), "vertex": VertexProvider(agent, self)}
