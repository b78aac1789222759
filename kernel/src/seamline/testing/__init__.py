"""For testing agents and plugins with no model."""

from seamline.testing._scripted import ScriptedModel, call, say

__all__ = ["ScriptedModel", "call", "say"]
