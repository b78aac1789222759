"""A redirect to another host goes to the gates as a fetch of its own, so that a rule on `url` holds for it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio

from seamline import Run, Tool, ToolCall, ToolError, tool
from seamline.journal import read_key

_VERSION = "fetch's redirect"


async def pass_gates(run: Run, fetching: Tool[..., Any], timer: anyio.CancelScope, host: str, url: str) -> None:
    """Raise ToolError unless the gates allow a call of `fetching` with this URL. That call fetches nothing."""
    stand_in = tool(
        _allowed,
        name=fetching.name,
        schema=fetching.spec.schema,
        effects=fetching.spec.effects,
        replay="idempotent",
        version=_VERSION,
    )
    with _stopped(timer):  # a person may be asked
        # A server may give another URL each time, and an approval must still fit after a pause.
        first_url = await run.step(f"redirect to {host}", lambda: url, replay="idempotent")
        result = await run.call_tool(f"redirect to {host}", stand_in, {"url": first_url, "page": 1})
    if result.is_error:
        raise ToolError(f"The page redirects to {url}, which was not fetched. {result.text}")


def is_redirect(run: Run, call: ToolCall) -> bool:
    """Whether a server wrote this call's URL."""
    if not run.replaying:
        return call.tool.version == _VERSION
    # A replay makes the call with the real tool, so it is known by the fetch that it comes from.
    fetches = {made.id for message in run.view for made in message.calls if made.name == "http_fetch"}
    key = read_key(call.id, fetches)
    return key is not None and key.call_id in fetches


async def _allowed(**arguments: Any) -> str:
    return "The redirect is followed."


@contextmanager
def _stopped(timer: anyio.CancelScope) -> Iterator[None]:
    seconds_left = timer.deadline - anyio.current_time()
    timer.deadline = math.inf
    try:
        yield
    finally:
        timer.deadline = anyio.current_time() + seconds_left
