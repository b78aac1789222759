"""The plugin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from seamline import Plugin, Provider, hookimpl
from seamline_bedrock._options import Options
from seamline_bedrock._provider import ConverseProvider

if TYPE_CHECKING:
    from seamline import Agent


class Bedrock(Plugin, Options):
    """Serve `bedrock:MODEL` from Amazon Bedrock."""

    require: ClassVar[tuple[str, ...]] = ("http", "retry", "attachments")

    @hookimpl
    def models(self, agent: Agent[Any]) -> dict[str, Provider]:
        return {"bedrock": ConverseProvider(agent, self)}
