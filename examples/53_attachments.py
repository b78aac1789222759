"""A file goes in a prompt. A model that does not read files gets its text.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: attachments
Prints: Water damage is covered.
"""

import os

from seamline import Agent, File
from seamline.testing import ScriptedModel

policy = File.from_bytes(b"Water damage is covered.", "text/plain", "policy.txt")  # or File.from_path("policy.pdf")


def quote_the_file(request):
    return next(line for line in request.messages[0].text.splitlines() if "damage is" in line)


# A provider brings this plugin along. The scripted model does not, so it is listed here.
agent = Agent(os.environ.get("SEAMLINE_MODEL") or ScriptedModel(quote_the_file), plugins=["attachments"])
print(agent.run_sync(["What does the policy say about water?", policy]).output)
