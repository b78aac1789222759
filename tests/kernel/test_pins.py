"""tests/constraints.txt pins all that is declared, and works with any registry on any machine."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
MANIFESTS = [
    ROOT / "kernel/pyproject.toml",
    *sorted(ROOT.glob("plugins/*/pyproject.toml")),
    *sorted(ROOT.glob("contrib/*/pyproject.toml")),
]
TEXT = (ROOT / "tests/constraints.txt").read_text()
LINES = [line for line in TEXT.splitlines() if not line.startswith("#")]


def declared():
    """What `tests/run` installs by name, apart from our own packages."""
    lines = []
    for group in tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"].values():
        lines += group
    for manifest in MANIFESTS:
        settings = tomllib.loads(manifest.read_text())
        lines += settings["build-system"]["requires"] + settings["project"]["dependencies"]
    return [Requirement(line) for line in sorted(set(lines)) if not line.startswith("seamline")]


def test_each_declared_dependency_is_pinned_within_its_range():
    versions = {}
    for pin in map(Requirement, LINES):
        (exact,) = pin.specifier
        versions.setdefault(canonicalize_name(pin.name), []).append(exact.version)
    unpinned = [
        str(needed)
        for needed in declared()
        if not any(version in needed.specifier for version in versions.get(canonicalize_name(needed.name), ()))
    ]
    assert not unpinned, "Run: tests/run --pin"


def test_the_pins_name_no_registry_and_no_path():
    assert "://" not in TEXT
    assert [line for line in LINES if not re.fullmatch(r"[\w.-]+==[\w.!]+( ; [^/]+)?", line)] == []
    assert [line for line in LINES if line.startswith("seamline")] == []
