"""In the sandbox, commands run without asking, and reach only the workspace.

It needs Linux and bubblewrap.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: sandbox
Prints: inside.txt is here
Prints: outside.txt is not
"""

import os
import sys
import tempfile
from pathlib import Path

from seamline import Agent, ConfigError
from seamline.testing import ScriptedModel, call
from seamline_sandbox import Sandbox
from seamline_workspace import Workspace

look = "test -e inside.txt && echo inside.txt is here; test -e ../outside.txt || echo outside.txt is not"
scripted = ScriptedModel([call("shell", command=look), lambda request: request.messages[-1].text])

with tempfile.TemporaryDirectory() as folder:
    (root := Path(folder, "project")).mkdir()
    (root / "inside.txt").touch()
    Path(folder, "outside.txt").touch()
    plugins = [Workspace(root=root, mode="trusted"), Sandbox(max_memory_mb=512)]
    try:
        agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, plugins=plugins)
        print(agent.run_sync("Use the shell to see whether inside.txt and ../outside.txt exist."))
    except ConfigError as error:  # it never falls back to the host
        sys.exit(str(error))
