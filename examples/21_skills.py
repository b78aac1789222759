"""The model sees only a skill's description, until it loads the instructions.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: skills
Prints: Refund within 30 days
"""

import os
import tempfile
from pathlib import Path

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_skills import Skills

SKILL = """---
name: refunds
description: Use for any question about refunds.
---
Refund within 30 days of delivery, and only to the card that paid.
"""

scripted = ScriptedModel([call("load_skill", name="refunds"), lambda request: request.messages[-1].text])

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "refunds").mkdir()
    Path(folder, "refunds", "SKILL.md").write_text(SKILL)
    agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, plugins=[Skills(paths=[folder], installed=False)])
    print(agent.run_sync("Can I have a refund after three weeks?"))
