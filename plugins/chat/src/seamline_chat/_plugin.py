"""The plugin, and the chat's names for the front ends' seams and handle."""

from typing import ClassVar

from seamline import Plugin
from seamline_frontend import FrontendSeams, Handle

ChatSeams = FrontendSeams
Conversation = Handle


class Chat(Plugin):
    """Declare the seams of `kernel chat`, which works without this being enabled."""

    seams: ClassVar[type | None] = ChatSeams
