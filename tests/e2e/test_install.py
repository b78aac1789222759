"""Each way to install, into a fresh environment."""

import json
import os
import re
import subprocess

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
FIRST_RUN = "Read README.md and tell me in one sentence what this project is."


def uv(*arguments, **environment):
    subprocess.run(["uv", *map(str, arguments)], check=True, env={**os.environ, **environment})


def check_installed(fresh, clone):
    """From outside the checkout, and with the code in the environment."""
    description = json.loads(fresh.run("kernel", "describe", "--json").stdout)
    plugins = {path.parent.name for path in clone.glob("plugins/*/pyproject.toml")}
    assert {plugin["name"] for plugin in description["plugins"] if plugin["status"] != "broken"} >= plugins - {
        "presets",
        "devkit",
    }
    assert "read_file" in [tool["name"] for tool in description["tools"]]
    assert len(list(fresh.bin.parent.glob("lib/*/site-packages/seamline*/py.typed"))) == len(plugins) + 1


def test_the_first_run_of_the_readme(fresh, clone):
    assert f'pip install . && kernel run "{FIRST_RUN}"' in (clone / "README.md").read_text()
    fresh.run("pip", "install", ".", cwd=clone)
    check_installed(fresh, clone)
    done = fresh.run("kernel", "run", FIRST_RUN, cwd=clone)
    assert re.search(r'^> read_file .*"path": "README.md"', done.stderr, re.M) and "! read_file" not in done.stderr
    assert "only a demonstration" in done.stderr
    assert any(word in done.stdout.lower() for word in ("kernel", "agent")), done.stdout


def test_from_a_git_url(fresh, clone):
    fresh.run("pip", "install", "--no-compile", f"git+{clone.as_uri()}")
    check_installed(fresh, clone)


def test_from_wheels(fresh, clone, tmp_path):
    for project in [clone, clone / "kernel", *(path.parent for path in clone.glob("plugins/*/pyproject.toml"))]:
        uv("build", "--quiet", "--wheel", "--out-dir", tmp_path / "dist", project, SEAMLINE_RELEASE="1")
    uv("pip", "install", "--quiet", "--python", fresh.bin / "python", *(tmp_path / "dist").glob("*.whl"))
    check_installed(fresh, clone)


def test_the_kernel_alone(fresh, clone):
    fresh.run("pip", "install", "--no-compile", clone / "kernel")
    assert "httpx" not in fresh.run("pip", "list").stdout
    description = json.loads(fresh.run("seamline", "describe", "--json").stdout)
    assert (description["model"], description["tools"], len(description["seams"])) == (None, [], 16)
