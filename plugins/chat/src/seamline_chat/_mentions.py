"""The files that a message names with @path."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_MENTION = re.compile(r"""(?<![^\s(])@(?:"(?P<quoted>[^"\n]+)"|(?P<bare>(?:\\ |\S)+))""")
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_PUNCTUATION = ".,;:!?)'\"，。；：！？）"


def mentions(text: str, folders: list[Path]) -> Iterator[tuple[str, Path | None]]:
    """Each name that is mentioned outside code, once, with its file in the first of the folders that has it.

    A name that is no file is given only if it looks like a path: "@ann" and a pasted "@property" are just words.
    """
    seen = set()
    for match in _MENTION.finditer(_CODE.sub("", text)):
        written = match["quoted"] or match["bare"].replace("\\ ", " ")
        trimmed = written.rstrip(_PUNCTUATION)
        places = [(name, folder / os.path.expanduser(name)) for name in (written, trimmed) for folder in folders]
        name, file = next(((name, path) for name, path in places if os.path.isfile(path)), (trimmed, None))
        if name not in seen and (file or re.search(r"/|\.\w{1,5}$", name)):
            seen.add(name)
            yield name, file
