"""Writes docs/seams.md from the specs of the kernel and of this repository's plugins, which must be installed."""

import inspect
import re
import sys
import tomllib
from collections.abc import Iterator
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from seamline import KernelSeams

ROOT = Path(__file__).resolve().parents[1]
HEAD = """\
<!-- Generated from the specs by `python docs/generate_seams.py`. Edit their docstrings, not this page. -->

# Seams

{rules}

[Writing a plugin](plugins.md) explains the modes and the order of hooks. A hook on a plugin's seam needs that plugin:
name it in `require`, or mark the hook `optional=True`.

| seam | mode | declared by | purpose |
|---|---|---|---|
"""


def declared() -> Iterator[tuple[str, type]]:
    yield "kernel", KernelSeams
    for manifest in [*sorted(ROOT.glob("plugins/*/pyproject.toml")), *sorted(ROOT.glob("contrib/*/pyproject.toml"))]:
        groups = tomllib.loads(manifest.read_text(encoding="utf-8"))["project"].get("entry-points", {})
        for name, target in groups.get("seamline.plugins", {}).items():
            if seams := EntryPoint(name, target, "seamline.plugins").load().seams:
                yield name, seams


def signature(spec: Any) -> str:
    """As the source has it, since an evaluated annotation prints differently in each version of Python."""
    found = re.search(r"(async )?def .*?:$", inspect.getsource(spec), re.S | re.M)
    assert found
    return re.sub(r"(?<=\() |,? (?=\))", "", " ".join(found[0].split())) + " ..."


def page() -> str:
    rows, sections = [], []
    for owner, seams in declared():
        sections.append("## The kernel" if seams is KernelSeams else f"## The plugin `{owner}`")
        for name, spec in vars(seams).items():
            if mode := getattr(spec, "seamline_mode", None):
                contract = inspect.cleandoc(spec.__doc__)
                purpose = re.split(r"(?<=\.) ", " ".join(contract.split()))[0].replace("|", "\\|")
                rows.append(f"| [`{name}`](#{name}) | {mode} | {owner} | {purpose} |")
                sections.append(f"### {name}\n\n```pyi\n{signature(spec)}\n```\n\nMode: {mode}. {contract}")
    rules = inspect.cleandoc(sys.modules[KernelSeams.__module__].__doc__ or "").partition("\n\n")[2]
    return HEAD.format(rules=rules) + "\n\n".join(["\n".join(rows), *sections]) + "\n"


if __name__ == "__main__":
    (ROOT / "docs/seams.md").write_text(page(), encoding="utf-8")
