"""Confines the workspace's shell commands, with bubblewrap or in a container."""

from seamline_sandbox._plugin import Sandbox

__all__ = ["Sandbox"]
