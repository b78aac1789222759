"""An agent works on one folder, and shows a diff before it changes a file.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: workspace
Prints: +We open at ten.
Prints: The file now says: We open at ten.
"""

import os
import tempfile
from pathlib import Path

from seamline import Agent, Question
from seamline.testing import ScriptedModel, call
from seamline_workspace import Workspace


def approver(question: Question) -> bool:
    print(question.reason, question.detail, sep="\n")
    return question.tool == "edit_file" and question.arguments["path"] == "hours.txt"  # and no commands


scripted = ScriptedModel([call("edit_file", path="hours.txt", old="nine", new="ten"), "Changed."])

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "hours.txt").write_text("We open at nine.\n")
    agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, plugins=[Workspace(root=folder, mode="ask")])
    print(agent.run_sync("In hours.txt, change nine to ten.", approver=approver))
    print("The file now says:", Path(folder, "hours.txt").read_text())
