"""Models from Anthropic and compatible servers."""

from seamline_anthropic._endpoints import Endpoint
from seamline_anthropic._plugin import Anthropic

__all__ = ["Anthropic", "Endpoint"]
