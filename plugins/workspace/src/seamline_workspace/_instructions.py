"""AGENTS.md files. Those of the root and above join the instructions. One below comes with a file that it governs."""

import os
from collections.abc import Iterable
from pathlib import Path

from seamline import ConfigError, Run, ToolError
from seamline_workspace._git import repository_top
from seamline_workspace._names import show
from seamline_workspace._policy import Policy
from seamline_workspace._reading import Lines, read
from seamline_workspace._root import Place
from seamline_workspace._withholding import Withholder

_NAME = "AGENTS.md"
_TOLD = "told "  # before a folder's name, the key in the session's state of the notes that the model has from there


def read_notes(policies: list[Policy], withhold: Withholder) -> str:
    """Those that govern the whole workspace: from the top of its repository down to the root."""
    root = policies[0].root.path
    top = repository_top(root) or root
    above = [folder for folder in reversed(root.parents) if folder.is_relative_to(top)]
    try:
        found = [(folder, _notes_in(folder, top, policies, withhold)) for folder in (*above, root)]
    except ToolError as error:
        raise ConfigError(f"{error} To go without it, set workspace.agents_md to false.") from error
    found = [(folder, text) for folder, text in found if text]
    if [folder for folder, _ in found] == [root]:
        return found[0][1]
    return "\n\n".join(f"[{show(os.path.relpath(folder / _NAME, root))}]\n{text}" for folder, text in found)


def instructions_from(run: Run, notes: str) -> str | None:
    """The session's first version. A later one arrives as a message, which keeps the prompt's prefix stable."""
    state = run.session_state
    if notes != state.get("latest_notes", state.get("notes", "")):
        if any(message.role == "assistant" for message in reversed(run.messages)):
            state["latest_notes"] = notes
            run.add_message(_news(notes))
        else:
            state["notes"] = notes
    return f"From the workspace's {_NAME}:\n\n{state['notes']}" if state.get("notes") else None


def notes_below(targets: Iterable[Path], policies: list[Policy], withhold: Withholder) -> dict[str, str]:
    """The notes of each folder between the root and these paths, outermost first. Empty where there are none."""
    root = policies[0].root.path
    folders = {each for target in targets for each in (target, *target.parents) if root in each.parents}
    found = {}
    for folder in sorted(folders):
        name = show(str(folder.relative_to(root)))
        try:
            found[name] = _notes_in(folder, root, policies, withhold)
        except ToolError as error:
            found[name] = str(error)
    return found


def untold(run: Run, notes: dict[str, str]) -> list[str]:
    """What to tell the model of the notes below the root. It is told each version once in a session."""
    news = []
    for folder, text in notes.items():
        if text != run.session_state.get(_TOLD + folder, ""):
            run.session_state[_TOLD + folder] = text
            news.append(_about(folder, text) if text else f"[{folder}/{_NAME} no longer applies.]")
    return news


def kept_notes(run: Run) -> str | None:
    """All that the model was told outside the instructions."""
    state = run.session_state
    kept = [_news(state["latest_notes"])] if "latest_notes" in state else []
    kept += [
        _about(key.removeprefix(_TOLD), state[key]) for key in sorted(state) if key.startswith(_TOLD) and state[key]
    ]
    return "\n\n".join(kept) or None


def _news(notes: str) -> str:
    return f"{_NAME} now reads:\n\n{notes}" if notes else f"{_NAME} no longer applies."


def _about(folder: str, text: str) -> str:
    return f"[{folder}/{_NAME} governs the files in {folder}/. It reads:]\n{text}"


def _notes_in(folder: Path, top: Path, policies: list[Policy], withhold: Withholder) -> str:
    """Empty if there is no such file, or if it is not to be read unasked, as when it links to a secret."""
    root = policies[0].root
    target = Path(os.path.realpath(folder / _NAME))
    place = Place(os.path.relpath(folder / _NAME, root.path), target)
    if not os.path.isfile(target) or not os.path.getsize(target):
        return ""
    # One above the root is outside the workspace, which is no reason to pass it over.
    in_repository = target.is_relative_to(top)
    if any(policy.on_content(place) if in_repository else policy.on_file("read", place) for policy in policies):
        return ""
    opening = root.reaching(target)
    with opening.explaining(place):
        text = read(opening, place, Lines(), withhold)[0]
    return text.strip() if isinstance(text, str) else ""
