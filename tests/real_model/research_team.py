"""examples/research_team answers from a scratch copy of its library. The case is model-labelled."""

import os
import shutil

from trial import EXAMPLES, SCRATCH, TIMEOUT, on_trial

from seamline import Agent
from seamline_evals import Case, checks

os.environ["LIBRARY"] = str(shutil.copytree(EXAMPLES / "research_team" / "library", SCRATCH / "library"))
agent = on_trial(Agent.from_file(EXAMPLES / "research_team" / "agent.toml"))

# The example lets a run complete only if each quotation is in its file.
cases = [
    Case(
        "research",
        "How many writers can SQLite have at once?",
        [checks.agent_ran("researcher"), checks.regex(r'one writer[^"”]*["”]\s*\[sqlite\.md\]')],
        timeout=TIMEOUT,
    )
]
