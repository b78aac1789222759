"""An HTTP API and a page for agents. Names load on first use, so that a command's help needs none of them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamline_web._app import WebApp
    from seamline_web._context import Context, Id, RequestContext
    from seamline_web._guard import Caller
    from seamline_web._protocols.ag_ui_encoder import AgUiEncoder
    from seamline_web._protocols.ag_ui_request import AgUiRequest
    from seamline_web._protocols.ai_sdk_encoder import AiSdkEncoder
    from seamline_web._protocols.ai_sdk_request import AiSdkRequest
    from seamline_web._protocols.declared import AgUi
    from seamline_web._seams import Web, WebSeams
else:
    _MODULES = {"Caller": "_guard", "WebApp": "_app", "Web": "_seams", "WebSeams": "_seams"}
    _MODULES |= {"AgUi": "_protocols.declared"}
    _MODULES |= dict.fromkeys(["Context", "Id", "RequestContext"], "_context")
    _MODULES |= {"AgUiEncoder": "_protocols.ag_ui_encoder", "AgUiRequest": "_protocols.ag_ui_request"}
    _MODULES |= {"AiSdkEncoder": "_protocols.ai_sdk_encoder", "AiSdkRequest": "_protocols.ai_sdk_request"}

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"{__name__}.{_MODULES[name]}"), name))


__all__ = [
    "AgUi",
    "AgUiEncoder",
    "AgUiRequest",
    "AiSdkEncoder",
    "AiSdkRequest",
    "Caller",
    "Context",
    "Id",
    "RequestContext",
    "Web",
    "WebApp",
    "WebSeams",
]
