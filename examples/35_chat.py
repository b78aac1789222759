"""`kernel chat` talks to any agent file. Here its lines come from a pipe, in place of a terminal.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: chat
Prints: Order A1: vacuum flask
"""

import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

KERNEL = Path(sysconfig.get_path("scripts"), "kernel")
AGENT = Path(__file__).parent / "refund_desk" / "agent.toml"  # which reads SEAMLINE_MODEL
LINES = "Where is order A1?\n/why\n"  # a message, then a command

with tempfile.TemporaryDirectory() as home:
    subprocess.run([KERNEL, "chat", "-f", AGENT], input=LINES, text=True, env={**os.environ, "SEAMLINE_HOME": home})
