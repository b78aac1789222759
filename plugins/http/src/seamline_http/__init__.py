"""An HTTP client for other plugins, with what all model providers share."""

from typing import TYPE_CHECKING

from seamline_http._adapting import EFFORTS, Adjustment, nearest_effort, refuses
from seamline_http._credentials import Headers, Key, takes_run
from seamline_http._failures import BadReply, ErrorReply
from seamline_http._framing import EventReader, LineReader
from seamline_http._json import as_list, as_object, dump_json, load_json
from seamline_http._outgoing import HttpRequest, HttpSeams
from seamline_http._plugin import Http
from seamline_http._schemas import blame_schemas, fit_schema, schema_digest, unless_refused
from seamline_http._service import Decoder, Service, Signer
from seamline_http._stale import StaleReplies
from seamline_http._stand_ins import (
    cache_breakpoints,
    file_as_text,
    hosted_use_as_text,
    is_silent,
)
from seamline_http._think import Pieces, ThinkSplitter
from seamline_http._windows import published_window

if TYPE_CHECKING:
    from seamline_http._client import Client
else:

    def __getattr__(name: str) -> type:
        """`Client` is loaded on first use, since it needs httpx, which is slow to import."""
        if name != "Client":
            raise AttributeError(f"module 'seamline_http' has no attribute {name!r}")
        from seamline_http._client import Client

        return Client


__all__ = [
    "EFFORTS",
    "Adjustment",
    "BadReply",
    "Client",
    "Decoder",
    "ErrorReply",
    "EventReader",
    "Headers",
    "Http",
    "HttpRequest",
    "HttpSeams",
    "Key",
    "LineReader",
    "Pieces",
    "Service",
    "Signer",
    "StaleReplies",
    "ThinkSplitter",
    "as_list",
    "as_object",
    "blame_schemas",
    "cache_breakpoints",
    "dump_json",
    "file_as_text",
    "fit_schema",
    "hosted_use_as_text",
    "is_silent",
    "load_json",
    "nearest_effort",
    "published_window",
    "refuses",
    "schema_digest",
    "takes_run",
    "unless_refused",
]
