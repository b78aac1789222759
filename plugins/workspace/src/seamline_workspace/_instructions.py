"""AGENTS.md, as a part of the instructions that stays the same throughout a session."""

import os

from seamline import ConfigError, Run, ToolError
from seamline_workspace._policy import Policy
from seamline_workspace._reading import read

_NAME = "AGENTS.md"


def read_notes(policies: list[Policy]) -> str:
    """Empty if there is no such file, or if read_file would not read it unasked, as when it links to a secret."""
    root = policies[0].root
    try:
        place = root.locate(_NAME)
        if not os.path.isfile(place.target) or not os.path.getsize(place.target):
            return ""
        if any(policy.on_file("read", place) for policy in policies):
            return ""
        with root.explaining(place):
            text = read(root.reaching(place.target), place, 1, None)
    except ToolError as error:
        raise ConfigError(f"{error} To go without it, set workspace.agents_md to false.") from error
    return text.strip() if isinstance(text, str) else ""


def instructions_from(run: Run, notes: str) -> str | None:
    """The session's first version. A later one arrives as a message, which keeps the prompt's prefix stable."""
    state = run.session_state
    if notes != state.get("latest_notes", state.get("notes", "")):
        if any(message.role == "assistant" for message in run.messages):
            state["latest_notes"] = notes
            run.add_message(f"{_NAME} now reads:\n\n{notes}" if notes else f"{_NAME} no longer applies.")
        else:
            state["notes"] = notes
    return f"From the workspace's {_NAME}:\n\n{state['notes']}" if state.get("notes") else None
