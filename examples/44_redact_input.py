"""A plugin rewrites what the user says, before the model sees it and before it is stored.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: The journal has: Call me on [phone] about order A1.
"""

import os
import re

from seamline import Agent, Image, Message, Plugin, Text, hookimpl
from seamline.testing import ScriptedModel


class HidePhones(Plugin):
    """Take phone numbers out of the input, and out of steering messages and follow-ups."""

    @hookimpl
    def transform_input(self, message: Message) -> list[str | Image]:
        return [
            re.sub(r"\+\d[\d -]{6,}\d", "[phone]", part.text) if isinstance(part, Text) else part
            for part in message.parts
        ]


agent = Agent(os.environ.get("SEAMLINE_MODEL") or ScriptedModel(["We will."]), plugins=[HidePhones()])
result = agent.run_sync("Call me on +44 20 7946 0000 about order A1.")
print("The journal has:", result.messages[0].text)
