"""Each other way to install than that of test_first_run.py, into a fresh environment."""

import json
import os
import subprocess
import sys
import tomllib

import pytest

from support.programs import find

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def uv(*arguments, **environment):
    subprocess.run([find("uv"), *map(str, arguments)], check=True, env={**os.environ, **environment})


def test_from_a_git_url(fresh, clone):
    """The first run has shown that pip builds each package in isolation and fetches what it needs.

    So here the faster uv brings the backend and others' packages, and pip must find all of ours without an index.
    """
    manifests = [clone / "kernel/pyproject.toml", *clone.glob("plugins/*/pyproject.toml")]
    needed = {line for path in manifests for line in tomllib.loads(path.read_text())["project"]["dependencies"]}
    others = sorted(line for line in needed if not line.startswith("seamline"))
    uv("pip", "install", "--quiet", "--python", fresh.bin / "python", "hatchling", *others)
    fresh.run("pip", "install", "--no-compile", "--no-build-isolation", "--no-index", f"git+{clone.as_uri()}")
    fresh.check_installed(clone)


def test_from_wheels(fresh_without_pip, clone, tmp_path):
    """The release script builds them all, and the standard ones are installed."""
    fresh, dist = fresh_without_pip, tmp_path / "dist"
    subprocess.run([sys.executable, clone / "scripts/build_release.py", dist], check=True)
    contrib = {f"seamline_{path.parent.name}" for path in clone.glob("contrib/*/pyproject.toml")}
    standard = [wheel for wheel in dist.glob("*.whl") if wheel.name.split("-")[0] not in contrib]
    assert len(standard) + len(contrib) == len(list(dist.glob("*.whl"))) == len(list(dist.glob("*.tar.gz")))
    uv("pip", "install", "--quiet", "--python", fresh.bin / "python", *standard)
    fresh.check_installed(clone)


def test_the_kernel_alone(fresh, clone):
    fresh.run("pip", "install", "--no-compile", clone / "kernel")
    assert "httpx" not in fresh.run("pip", "list").stdout
    description = json.loads(fresh.run("seamline", "describe", "--json").stdout)
    assert (description["model"], description["tools"], len(description["seams"])) == (None, [], 17)
