"""What one session remembers, the next one knows.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: memory
Prints: We deploy on Tuesdays.
"""

import os
import tempfile

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_memory import Memory

scripted = ScriptedModel(
    [
        call("remember", fact="We deploy on Tuesdays."),
        "Noted.",
        lambda request: "From my notes: " + request.instructions.splitlines()[-1],
    ]
)

with tempfile.TemporaryDirectory() as folder:
    agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, plugins=[Memory(folder=folder)])
    print(agent.run_sync("Remember that we deploy on Tuesdays.", session_id="monday"))
    print(agent.run_sync("When do we deploy?", session_id="friday"))
