"""Talk to an agent in the terminal. Names load on first use, so that the command's help needs none of them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamline_chat._plugin import Chat, ChatSeams, Conversation
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # Kept here, where the kernel looks for a plugin's class to learn its name.
        globals()[name] = getattr(import_module(f"{__name__}._plugin"), name)
        return globals()[name]


__all__ = ["Chat", "ChatSeams", "Conversation"]
