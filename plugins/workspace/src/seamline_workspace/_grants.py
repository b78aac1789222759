"""The commands that a person has allowed with "always", and which commands those cover."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from seamline import Run, ToolError
from seamline_workspace._prefixes import prefixes_of
from seamline_workspace._root import Root
from seamline_workspace._syntax import scan

MAX_COMMAND = 1000


@dataclass(frozen=True, order=True)
class Grant:
    """It allows, in the folder `root`, the commands that start with `text` or, if it is `exact`, that one alone."""

    root: str
    text: str
    exact: bool = False

    def __str__(self) -> str:
        return self.text if self.exact else f"{self.text} ..."


def grants_for(command: str, start: Root) -> list[Grant]:
    """What "always" would allow: a prefix for each of its simple commands if all have one, and else just this text."""
    if len(command) > MAX_COMMAND:
        return []
    script = scan(command)
    prefixes = prefixes_of(command, script)
    if prefixes and all(prefixes) and all(_stay_inside(words[1:], start) for words in script.commands):
        return [Grant(str(start.path), str(prefix)) for prefix in dict.fromkeys(prefixes)]
    return [Grant(str(start.path), command.strip(), exact=True)]


def offer_of(grants: list[Grant], scope: str) -> str:
    """The words that follow "always allow" in a question."""
    if not grants:
        return ""
    if grants[0].exact:
        return f"exactly this command, for this {scope}"
    prefixes = " or ".join(f"`{grant.text}`" for grant in grants)
    return f"commands that start with {prefixes}, for this {scope}"


def is_granted(command: str, start: Root, held: Collection[Grant]) -> bool:
    """A prefix covers only a command that would itself be offered that prefix, or a longer one that starts so."""
    here = [grant for grant in held if grant.root == str(start.path)]
    if any(grant.exact and grant.text == command.strip() for grant in here):
        return True
    prefixes = tuple(f"{grant.text} " for grant in here if not grant.exact)
    needed = grants_for(command, start) if prefixes else []
    return bool(needed) and all(not grant.exact and f"{grant.text} ".startswith(prefixes) for grant in needed)


def _stay_inside(arguments: list[str], start: Root) -> bool:
    """Whether no argument is a path out of the workspace, by itself or as an option's value."""
    for word in arguments:
        paths = {word, word.partition("=")[2]}
        if letters := re.match(r"-\w{1,20}", word):  # in -rf/etc/x, any of them may be the one that takes a value
            paths.update(word[start:] for start in range(2, letters.end() + 1))
        for path in paths - {"", "/dev/null"}:
            with suppress(ToolError):  # most words are not paths
                if not start.holds(start.locate(path).target):
                    return False
    return True


def state_for_grants(run: Run) -> dict[str, Any]:
    """That of the root's session, so that a grant holds for the whole conversation, whichever agent asked."""
    while run.parent:
        run = run.parent
    return run.session_state


def session_grants(state: Mapping[str, Any]) -> list[Grant]:
    return [Grant(**fields) for fields in state.get("grants", ())]


def set_session_grants(state: dict[str, Any], grants: list[Grant]) -> None:
    state["grants"] = [dict(vars(grant)) for grant in dict.fromkeys(grants)]
