import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Environment:
    """A fresh virtual environment."""

    def __init__(self, folder, *, pip=True):
        self.bin = folder / "bin"
        subprocess.run([sys.executable, "-m", "venv", *([] if pip else ["--without-pip"]), folder], check=True)

    def run(self, program, *arguments, cwd=None, env=None):
        command = [self.bin / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd or self.bin, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def check_installed(self, clone):
        """From outside the checkout, and with the code in the environment."""
        description = json.loads(self.run("kernel", "describe", "--json").stdout)
        plugins = {path.parent.name for path in clone.glob("plugins/*/pyproject.toml")}
        assert {plugin["name"] for plugin in description["plugins"] if plugin["status"] != "broken"} >= plugins - {
            "presets",
            "devkit",
            "evals",
            "formats",
        }
        assert "read_file" in [tool["name"] for tool in description["tools"]]
        assert len(list(self.bin.parent.glob("lib/*/site-packages/seamline*/py.typed"))) == len(plugins) + 1


@pytest.fixture
def fresh(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.fixture
def fresh_without_pip(tmp_path):
    return Environment(tmp_path / "bare", pip=False)


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A repository of the working tree as it is now, so that changes are tested before they are committed."""
    folder = tmp_path_factory.mktemp("clone") / "seamline"
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(None, subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    return folder
