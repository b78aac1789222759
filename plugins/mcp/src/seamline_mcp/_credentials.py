"""A server's `env` and `headers` for one run."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from seamline import JournalError, Run
from seamline_mcp._failures import Unreachable
from seamline_mcp._options import Server, revealed

log = logging.getLogger("seamline.mcp")


async def for_run(name: str, server: Server, run: Run) -> Server:
    """The server with what its functions give for this run: the very same object if it has none."""
    if not server.varies_by_run:
        return server
    option = "headers" if server.url else "env"
    problem = f"MCP server '{name}' is unavailable: the function for its {option}"
    try:
        table = await _evaluated(getattr(server, option), run)
    except JournalError:
        raise
    except Exception as error:  # its message may hold a credential, and ours is stored
        log.debug("%s failed.", problem, exc_info=True)
        raise Unreachable(f"{problem} raised {type(error).__name__}. The debug log has the traceback.") from None
    try:
        given = Server(**{**server.__dict__, option: table})
    except ValidationError as error:
        raise Unreachable(f"{problem} gave what cannot be sent: {error.errors()[0]['msg']}.") from None
    if given.varies_by_run:
        raise Unreachable(f"{problem} gave another function. It must give text.")
    return given


async def _evaluated(option: Any, run: Run) -> Any:
    table = await run.evaluate(option)
    if not isinstance(table, Mapping):
        return {} if table is None else table
    values = {name: await run.evaluate(value) for name, value in table.items()}
    return {name: value for name, value in values.items() if value is not None}


def fingerprint(server: Server) -> str:
    tables = [revealed(server.env), revealed(server.headers)]
    return hashlib.sha256(json.dumps(tables, sort_keys=True).encode()).hexdigest()
