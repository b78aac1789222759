"""Seamline: a microkernel for LLM agents. Names load on first use, so that importing this costs nothing."""

from importlib import import_module

TYPE_CHECKING = False
__version__ = "0.2.0"

if TYPE_CHECKING:
    from seamline._api import *  # noqa: F403
else:
    _FOR_AGENT_FILES = {
        "agent_folder": "seamline._config.agent_file",
        "agent_file_schema": "seamline._config.documents",
    }

    def __getattr__(name):
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)
        if name in ("cli", "entries", "events", "journal", "testing"):
            return import_module(f"seamline.{name}")
        if name in _FOR_AGENT_FILES:
            return getattr(import_module(_FOR_AGENT_FILES[name]), name)
        api = vars(import_module("seamline._api"))
        globals().update({public: api[public] for public in ("__all__", *api["__all__"]) if public in api})
        if name not in globals():
            raise AttributeError(f"module 'seamline' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
