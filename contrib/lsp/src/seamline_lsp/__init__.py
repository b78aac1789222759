"""Tools that ask language servers about code, and a report of the errors that an edit adds."""

from seamline_lsp._options import Server
from seamline_lsp._plugin import Lsp

__all__ = ["Lsp", "Server"]
