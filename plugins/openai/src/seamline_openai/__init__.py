"""Models from OpenAI and compatible servers."""

from seamline_openai._provider import OpenAI

__all__ = ["OpenAI"]
