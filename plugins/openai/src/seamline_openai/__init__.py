"""Models from OpenAI and compatible services."""

from seamline_openai._history import read_messages
from seamline_openai._plugin import OpenAI
from seamline_openai._provider import OpenAIProvider
from seamline_openai._rows import Row, Traits

__all__ = ["OpenAI", "OpenAIProvider", "Row", "Traits", "read_messages"]
