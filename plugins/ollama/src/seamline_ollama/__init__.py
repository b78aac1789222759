"""Models from Ollama, over its native API."""

from seamline_ollama._provider import Ollama

__all__ = ["Ollama"]
