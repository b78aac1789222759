"""An agent file starts from a preset, and changes what it needs to.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: presets
Prints: before_tool_call: workspace
Prints: The shop opens at nine.
"""

import os
import tempfile
from pathlib import Path

from seamline import Agent
from seamline.testing import ScriptedModel, call

FILE = """
preset = "default"       # of the package `presets`: reads its own folder, retries, compacts and keeps a journal
instructions = "Answer from the files."

[plugins.budget]
max_tool_calls = 10
ledger = false

[plugins.sqlite]
enabled = false
"""

scripted = ScriptedModel([call("read_file", path="hours.txt"), lambda request: request.messages[-1].text])

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "agent.toml").write_text(FILE)
    Path(folder, "hours.txt").write_text("The shop opens at nine.")
    agent = Agent.from_file(Path(folder, "agent.toml"), model=os.environ.get("SEAMLINE_MODEL") or scripted)

    for seam in agent.describe(unused=False)["seams"]:  # as `kernel describe -f agent.toml`
        print(f"{seam['name']}: {', '.join(seam['plugins']) or '-'}")
    print(agent.run_sync("When does the shop open? See hours.txt."))
