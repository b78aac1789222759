"""Lets the model call its tools from one sandboxed Python script."""

from seamline_codemode._plugin import CodeMode

__all__ = ["CodeMode"]
