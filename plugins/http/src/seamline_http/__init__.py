"""An HTTP client for other plugins, with what all model providers share."""

from seamline_http._client import Client, Http
from seamline_http._failures import BadReply, ErrorReply
from seamline_http._framing import EventReader, LineReader
from seamline_http._json import dump_json, load_json
from seamline_http._outgoing import HttpRequest, HttpSeams
from seamline_http._service import Decoder, Key, Service
from seamline_http._think import Pieces, ThinkSplitter

__all__ = [
    "BadReply",
    "Client",
    "Decoder",
    "ErrorReply",
    "EventReader",
    "Http",
    "HttpRequest",
    "HttpSeams",
    "Key",
    "LineReader",
    "Pieces",
    "Service",
    "ThinkSplitter",
    "dump_json",
    "load_json",
]
