"""The time, and public web pages as readable text."""

from seamline_fetch._plugin import Fetch

__all__ = ["Fetch"]
