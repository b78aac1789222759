"""Language models that run in the process, with llama.cpp."""

from seamline_local._plugin import Local

__all__ = ["Local"]
