"""examples/coding_agent mends a scratch copy of its sample. It needs bubblewrap. The case is model-labelled."""

import os
import shutil

from trial import EXAMPLES, SCRATCH, TIMEOUT, on_trial

from seamline import Agent
from seamline_evals import Case

SAMPLE = EXAMPLES / "coding_agent" / "sample"
PROJECT = shutil.copytree(SAMPLE, SCRATCH / "project")
os.environ["PROJECT"] = str(PROJECT)
os.environ.pop("TEST_COMMAND", None)
agent = on_trial(Agent.from_file(EXAMPLES / "coding_agent" / "agent.toml"), max_turns=7)


def changed_only_the_code(sample):
    changed = [path.name for path in SAMPLE.glob("*.py") if path.read_text() != (PROJECT / path.name).read_text()]
    return changed == ["averages.py"]


# After a change, the example lets a run complete only if the tests pass.
cases = [
    Case(
        "coding",
        "The tests fail. Mend the code. Run them with: python -B -m unittest",
        [changed_only_the_code],
        timeout=TIMEOUT,
    )
]
