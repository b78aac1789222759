"""Models from Anthropic and compatible servers."""

from seamline_anthropic._elsewhere import ClaudeOnVertex, ClaudeRules
from seamline_anthropic._endpoints import Endpoint
from seamline_anthropic._history import read_messages
from seamline_anthropic._plugin import Anthropic

__all__ = ["Anthropic", "ClaudeOnVertex", "ClaudeRules", "Endpoint", "read_messages"]
