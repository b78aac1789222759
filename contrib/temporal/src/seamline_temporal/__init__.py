"""Runs on many machines, placed by Temporal. Names load on first use, since Temporal's SDK is slow to import."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamline_temporal._client import Client
    from seamline_temporal._errors import TemporalUnavailable
    from seamline_temporal._plugin import Temporal
    from seamline_temporal._remote_run import RemoteRun
    from seamline_temporal._worker import Worker
else:
    _MODULES = {
        "Client": "_client",
        "RemoteRun": "_remote_run",
        "Temporal": "_plugin",
        "TemporalUnavailable": "_errors",
        "Worker": "_worker",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"{__name__}.{_MODULES[name]}"), name))


__all__ = ["Client", "RemoteRun", "Temporal", "TemporalUnavailable", "Worker"]
