"""Keeps what the model may not read out of a server's answers.

A server reads files by itself, and what it infers from one turns up in types and messages about others. So each
withheld file is opened in it with a stand-in for its text, which the protocol says must replace what is on the disk.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from seamline import ToolError
from seamline_workspace import Files, secrets_among

MAX_WITHHELD = 5000
EMPTY_NOTE = "\n[Files that you may not read look empty to the server, so errors about what they define are false.]"
_SKIPPED = frozenset({".git", "__pycache__", "node_modules", "site-packages"})
_QUOTED = re.compile(r"""(?<=["'])[^\s"']{12,}(?=["'])""")
# Any name can be imported from this, so that the files which do so have no false errors.
_ANY_PYTHON_MODULE = "def __getattr__(name: str): ...\n"


def stand_in_for(path: Path) -> str:
    return _ANY_PYTHON_MODULE if path.suffix.lower() in (".py", ".pyi") else ""


def withheld_sources(files: Files, extensions: Sequence[str]) -> set[Path]:
    """The workspace's files with these extensions that the run may not read unasked."""
    found: set[Path] = set()
    for folder, folders, names in os.walk(files.root):
        folders[:] = [name for name in folders if name not in _SKIPPED]
        sources = [name for name in names if name.lower().endswith(tuple(extensions))]
        if sources:
            # Asking about each file in full would be slow. A link may lead to any file.
            suspects = files.unreadable(Path(folder), sources) | secrets_among(Path(folder), sources)
            suspects.update(name for name in sources if os.path.islink(os.path.join(folder, name)))
            found.update(Path(folder, name) for name in suspects if not is_readable(files, Path(folder, name)))
    if len(found) > MAX_WITHHELD:
        raise ToolError(
            f"Over {MAX_WITHHELD:,} source files are withheld, too many to keep from the language server. "
            "Use search_files. The user can choose a narrower workspace."
        )
    return found


def is_readable(files: Files, path: Path) -> bool:
    try:
        files.locate(path)
    except ToolError:
        return False
    return True


def without_keys(files: Files, text: str) -> str:
    """A type such as `Literal["..."]` has a key without the name that marks it as one, so each string is given one."""

    def judged(string: re.Match[str]) -> str:
        return files.withhold(f"token={string[0]}").removeprefix("token=")

    return _QUOTED.sub(judged, files.withhold(text))
