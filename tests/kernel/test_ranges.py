"""What our packages ask of each other."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from seamline.cli import preset_document

ROOT = Path(__file__).parents[2]


def own_requirements(manifest):
    project = tomllib.loads(manifest.read_text())["project"]
    extras = [line for lines in project.get("optional-dependencies", {}).values() for line in lines]
    return [Requirement(line) for line in [*project["dependencies"], *extras] if line.startswith("seamline")]


def test_a_version_that_only_adds_is_accepted_and_a_break_is_not():
    for manifest in [*ROOT.glob("plugins/*/pyproject.toml"), *ROOT.glob("contrib/*/pyproject.toml")]:
        for requirement in own_requirements(manifest):
            assert "0.99.0" in requirement.specifier and "1.0.0" not in requirement.specifier, (manifest, requirement)


def test_presets_depends_on_what_default_needs_and_no_more():
    names = {requirement.name for requirement in own_requirements(ROOT / "plugins/presets/pyproject.toml")}
    assert names == {f"seamline-{name}" for name in ["kernel", *preset_document("default")["plugins"]]}
