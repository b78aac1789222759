"""Several agents: delegation, handoff, background jobs and teams."""

from seamline_subagents._job import Job
from seamline_subagents._options import Handoff, Subagent
from seamline_subagents._plugin import Subagents
from seamline_subagents._teams import Contribution, Member, Suggestion, Team, contributions, suggest

__all__ = [
    "Contribution",
    "Handoff",
    "Job",
    "Member",
    "Subagent",
    "Subagents",
    "Suggestion",
    "Team",
    "contributions",
    "suggest",
]
