"""Noticing failed turns, and climbing to a stronger model after several."""

from __future__ import annotations

from seamline import Message, Run


def _last_turn_failed(run: Run) -> bool:
    """All its calls gave errors, or a plugin sent its answer back, as when it does not fit the output type."""
    since: list[Message] = []
    for message in reversed(run.messages):
        if message.role == "assistant":
            break
        since.append(message)
    if results := [message for message in since if message.result]:
        return all(message.is_error for message in results)
    return bool(since) and all(message.author != "user" for message in since)


def review(run: Run, rungs: int, patience: int) -> tuple[int, int]:
    """The failed turns in a row, and the rung (0 is below the ladder). A turn counts once, however often it is seen."""
    seen, failures, rung = run.state.get("ladder", (0, 0, 0))
    if run.turns > seen:
        failures = failures + 1 if _last_turn_failed(run) else 0
        if failures and failures % patience == 0 and rung < rungs:
            rung += 1
        run.state["ladder"] = [run.turns, failures, rung]
    return failures, min(rung, rungs)
