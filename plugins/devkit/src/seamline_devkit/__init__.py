"""Commands for writing and checking plugins and agent files."""

from seamline_devkit._diagnosable import Diagnosable

__all__ = ["Diagnosable"]
