"""Tools that read, list and search the files of one folder."""

from seamline_workspace._plugin import Workspace

__all__ = ["Workspace"]
