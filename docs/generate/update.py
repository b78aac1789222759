"""Writes the parts of the manual that come from the code. They are committed, so that a checkout has the whole manual.

Run it as `python docs/generate/update.py`, with every package of this repository installed.
"""

import re
from pathlib import Path

import commands
import packages
import seams

DOCS = packages.ROOT / "docs"
SECTIONS = {
    "standard flags": commands.standard_flags,
    "commands": commands.reference,
    "plugins": lambda: packages.table("plugins"),
    "contrib": lambda: packages.table("contrib"),
    "limits": packages.limits,
}
END = "<!-- end of generated text -->"
SECTION = re.compile(rf"^<!-- generated: ([\w ]+) -->$.*?^{END}$", re.S | re.M)


def _section(found: re.Match[str]) -> str:
    name = found[1]
    return f"<!-- generated: {name} -->\n\n{SECTIONS[name]()}\n\n{END}"


def pages() -> dict[Path, str]:
    """Each page that is generated, whole or in part, with the text that it should have."""
    texts = {DOCS / "seams.md": seams.page()}
    for path in sorted(DOCS.glob("*.md")):
        text, count = SECTION.subn(_section, path.read_text(encoding="utf-8"))
        if count:
            texts[path] = text
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
