"""The TLS settings of connections."""

import os
import ssl
import sys
from functools import lru_cache
from pathlib import Path


@lru_cache(maxsize=8)
def shared_context(
    trusted_file: str | None, trusted_folder: str | None, ca: Path | None, client_cert: Path | None, _stamps: object
) -> ssl.SSLContext:
    """Making one takes about 30 ms, so it is shared. The files' times are in the cache's key."""
    import certifi

    if trusted_folder and not trusted_file:
        context = ssl.create_default_context(capath=trusted_folder)
    else:
        context = ssl.create_default_context(cafile=trusted_file or certifi.where())
    if ca:
        context.load_verify_locations(ca)
    if client_cert:
        context.load_cert_chain(client_cert, password="")  # with no password, OpenSSL would ask on the terminal
    return context


if sys.platform != "win32":  # another thread may hold OpenSSL's lock on a context at the moment of a fork
    os.register_at_fork(after_in_child=shared_context.cache_clear)
