"""Teams: several agents that run as one."""

from seamline_subagents._teams._members import Contribution, Member, contributions
from seamline_subagents._teams._plugin import Team
from seamline_subagents._teams._suggest import Suggestion, suggest

__all__ = ["Contribution", "Member", "Suggestion", "Team", "contributions", "suggest"]
