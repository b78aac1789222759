"""Each other way to install than that of test_first_run.py, into a fresh environment."""

import json
import os
import subprocess

import pytest

from support.programs import find

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def uv(*arguments, **environment):
    subprocess.run([find("uv"), *map(str, arguments)], check=True, env={**os.environ, **environment})


def test_from_a_git_url(fresh, clone):
    """The first run has shown that each package builds in isolation, so here they share one copy of the backend."""
    uv("pip", "install", "--quiet", "--python", fresh.bin / "python", "hatchling")
    fresh.run("pip", "install", "--no-compile", "--no-build-isolation", f"git+{clone.as_uri()}")
    fresh.check_installed(clone)


def test_from_wheels(fresh_without_pip, clone, tmp_path):
    fresh, builder = fresh_without_pip, tmp_path / "builder"
    uv("venv", "--quiet", "--python", fresh.bin / "python", builder)
    uv("pip", "install", "--quiet", "--python", builder, "hatchling")
    build = ("build", "--quiet", "--wheel", "--no-build-isolation", "--python", builder, "--out-dir", tmp_path / "dist")
    for project in [clone, clone / "kernel", *(path.parent for path in clone.glob("plugins/*/pyproject.toml"))]:
        uv(*build, project, SEAMLINE_RELEASE="1")
    uv("pip", "install", "--quiet", "--python", fresh.bin / "python", *(tmp_path / "dist").glob("*.whl"))
    fresh.check_installed(clone)


def test_the_kernel_alone(fresh, clone):
    fresh.run("pip", "install", "--no-compile", clone / "kernel")
    assert "httpx" not in fresh.run("pip", "list").stdout
    description = json.loads(fresh.run("seamline", "describe", "--json").stdout)
    assert (description["model"], description["tools"], len(description["seams"])) == (None, [], 17)
