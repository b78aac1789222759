"""An HTTP client for other plugins, with what all model providers share."""

from seamline_http._adapting import EFFORTS, Adjustment, nearest_effort, refuses
from seamline_http._client import Client, Http
from seamline_http._credentials import Headers, Key, takes_run
from seamline_http._failures import BadReply, ErrorReply
from seamline_http._framing import EventReader, LineReader
from seamline_http._json import dump_json, load_json
from seamline_http._outgoing import HttpRequest, HttpSeams
from seamline_http._schemas import fit_schema
from seamline_http._service import Decoder, Service, Signer
from seamline_http._stand_ins import file_as_text, hosted_use_as_text
from seamline_http._think import Pieces, ThinkSplitter
from seamline_http._windows import published_window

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
    "ThinkSplitter",
    "dump_json",
    "file_as_text",
    "fit_schema",
    "hosted_use_as_text",
    "load_json",
    "nearest_effort",
    "published_window",
    "refuses",
    "takes_run",
]
