"""A language server tells the model which errors its edit has added.

It needs the Python language server ty: pip install ty.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: lsp
Prints: Name `totl` used when not defined
"""

import os
import tempfile

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_workspace import Workspace

scripted = ScriptedModel(
    [
        call("write_file", path="app.py", content="total = 3\nprint(totl)\n"),
        call("edit_file", path="app.py", old="totl", new="total"),
        "I mistyped a name, and have fixed it.",
    ]
)

with tempfile.TemporaryDirectory() as root:
    agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, plugins=[Workspace(root=root, mode="coding"), "lsp"])
    result = agent.run_sync("Write app.py, which prints a total of 3.", approver=lambda question: False)
    print(*(message.text for message in result.messages if message.result), result, sep="\n")
