"""Agent Skills: instructions and files that the model loads when it needs them."""

from seamline_skills._plugin import Skills
from seamline_skills._skill import Skill

__all__ = ["Skill", "Skills"]
