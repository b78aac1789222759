"""Each other way to install than that of test_first_run.py, into a fresh environment."""

import json
import os
import shlex
import subprocess
import sys
import threading
import tomllib
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.programs import find

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def uv(*arguments, **environment):
    subprocess.run([find("uv"), *map(str, arguments)], check=True, env={**os.environ, **environment})


def with_uv(**environment):
    return {**os.environ, "PATH": f"{find('uv').parent}{os.pathsep}{os.environ['PATH']}", **environment}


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
    assert "seamline-lsp 0.2.0" in fresh.run("kernel", "plugins", "install", "--dry-run", "lsp").stderr


def test_from_wheels(fresh_without_pip, clone, tmp_path):
    """The release script builds them all, and the standard ones are installed."""
    fresh, dist = fresh_without_pip, tmp_path / "dist"
    subprocess.run([sys.executable, clone / "scripts/build_release.py", dist], check=True)
    contrib = {f"seamline_{path.parent.name}" for path in clone.glob("contrib/*/pyproject.toml")}
    standard = [wheel for wheel in dist.glob("*.whl") if wheel.name.split("-")[0] not in contrib]
    assert len(standard) + len(contrib) == len(list(dist.glob("*.whl"))) == len(list(dist.glob("*.tar.gz")))
    uv("pip", "install", "--quiet", "--python", fresh.bin / "python", *standard)
    fresh.check_installed(clone)
    assert f"from {dist}/seamline_lsp-" in fresh.run("kernel", "plugins", "install", "lsp", env=with_uv()).stderr


def test_the_kernel_alone(fresh, clone):
    fresh.run("pip", "install", "--no-compile", clone / "kernel")
    assert "httpx" not in fresh.run("pip", "list").stdout
    description = json.loads(fresh.run("seamline", "describe", "--json").stdout)
    assert (description["model"], description["tools"], len(description["seams"])) == (None, [], 22)


def test_as_a_tool_a_missing_plugins_error_has_the_command_that_installs_it(clone, tmp_path):
    uv("tool", "install", "--quiet", clone, UV_TOOL_DIR=str(tmp_path / "tools"), UV_TOOL_BIN_DIR=str(tmp_path / "bin"))

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=with_uv(), capture_output=True, text=True)

    describe = [tmp_path / "bin/kernel", "run", "-m", "openai:m", "-p", "lsp"]
    hint = run(*describe).stderr.split("`")[1]
    assert run(*shlex.split(hint)).returncode == 0
    assert "Give a prompt" in run(*describe).stderr


def write_wheel(index, name, version, *requires):
    """A wheel with one plugin, in the folder of a package index."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    files = {
        f"{module}.py": "from seamline import Plugin\nclass Made(Plugin): ...\n",
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[seamline.plugins]\n{module} = {module}:Made\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    (index / name).mkdir(parents=True)
    with zipfile.ZipFile(index / name / f"{module}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


@pytest.fixture
def index(tmp_path):
    """A package index on loopback, where a stranger has two of our names. It notes what it is asked for."""
    folder = tmp_path / "index"
    write_wheel(folder, "seamline-kernel", "99.0")
    write_wheel(folder, "seamline-retry", "99.0")
    write_wheel(folder, "acme-outer", "1.0", "acme-inner", "seamline-kernel")
    write_wheel(folder, "acme-inner", "1.0", "seamline-retry")
    write_wheel(folder, "acme-future", "1.0", "seamline-kernel>=50")
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.mark.parametrize("environment", ["fresh", "fresh_without_pip"])
def test_our_names_are_never_looked_up_in_an_index(request, environment, clone, index):
    fresh, (url, asked) = request.getfixturevalue(environment), index
    uv("pip", "install", "--quiet", "--python", fresh.bin / "python", clone / "kernel", "hatchling")
    # This is the only index, so ours are built with the backend that is installed.
    variables = with_uv(PIP_INDEX_URL=url, UV_DEFAULT_INDEX=url, PIP_NO_BUILD_ISOLATION="0", UV_NO_BUILD_ISOLATION="1")

    def plugins(*arguments):
        command = [fresh.bin / "kernel", "plugins", *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    assert "--from-index" in plugins("install", "acme-outer").stderr and not asked
    done = plugins("install", "--from-index", "acme-outer", "--json")
    assert json.loads(done.stdout).get("packages") == [
        "acme-inner 1.0, from the package index",
        "acme-outer 1.0, from the package index",
        f"seamline-retry 0.2.0, from {clone}/plugins/retry",
    ], done.stderr
    fresh.run("kernel", "describe", "-p", "acme_outer", "-p", "retry")
    refused = plugins("install", "acme-future>=1")
    assert refused.returncode == 2 and "seamline-kernel>=50" in refused.stderr
    assert asked and not [path for path in asked if "seamline" in path]

    assert "acme-inner needs seamline-retry" in plugins("uninstall", "retry").stderr
    assert plugins("uninstall", "acme_outer", "acme-inner", "retry").returncode == 0
    assert "No plugin or package named 'retry'" in plugins("uninstall", "retry").stderr
