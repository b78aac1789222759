"""The commands in READMEs have all that they need."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def pages(*patterns):
    return [page for pattern in patterns for page in sorted(ROOT.glob(pattern))]


def test_an_install_by_path_gives_every_package_of_ours_that_it_needs():
    """One that is left out would be looked up on PyPI, where the name may be a stranger's."""
    checked = 0
    for page in pages("plugins/*/README.md", "contrib/*/README.md", "examples/*/README.md", "docs/*.md"):
        for paths in re.findall(r"pip install (\./kernel(?: \./[a-z/-]+[a-z](?![\w/-]))*)", page.read_text()):
            projects = [
                tomllib.loads((ROOT / path / "pyproject.toml").read_text())["project"] for path in paths.split()
            ]
            needed = {re.match(r"[\w-]+", line)[0] for project in projects for line in project["dependencies"]}
            given = {project["name"] for project in projects}
            assert {name for name in needed if name.startswith("seamline")} <= given, page
            checked += 1
    assert checked > 20


def test_an_applications_commands_name_its_file_since_a_clone_is_not_trusted():
    texts = [file.with_name("README.md").read_text() for file in pages("examples/*/agent.toml")]
    commands = [line.partition("#")[0] for text in texts for line in re.findall(r"^kernel .*", text, re.M)]
    assert commands
    assert [command for command in commands if "-f agent.toml" not in command] == []
