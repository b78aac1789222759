"""Driving pip or uv in this interpreter's environment.

Installing has two steps. First the installer only resolves, with each of our own names tied to a stand-in: a wheel that
has the package's version and requirements, and no code. It thus never asks an index about one of them, however deep in
others' requirements that is named. Then exactly what it chose is installed, without further resolving.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from seamline._values.errors import ConfigError
from seamline.cli._install.own_packages import Package

_CONSTRAINTS = "own-packages.txt"


class Installer:
    """pip if the environment has it, as a virtual one and pipx's do, and otherwise uv. It works in `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._uv = None
        if not find_spec("pip"):
            self._uv = shutil.which("uv")
            if not self._uv:
                remedy = f"Put uv on PATH, or run: {sys.executable} -m ensurepip"
                raise ConfigError(f"This environment has no pip, and there is no uv to install with. {remedy}")

    def reserve(self, packages: Iterable[Package]) -> None:
        """Tie these names to stand-ins. Call it before `resolve` and `install`."""
        lines = [f"{package.name} @ {_write_stand_in(package, self._scratch).as_uri()}\n" for package in packages]
        (self._scratch / _CONSTRAINTS).write_text("".join(lines), encoding="utf-8")

    def resolve(self, arguments: Sequence[str]) -> list[str]:
        """What installing these would add or replace, each as NAME==VERSION or NAME @ URL."""
        if self._uv:
            output = self._run(["install", "--dry-run", "--no-sources", *arguments], reserving=True)
            return re.findall(r"(?m)^ \+ (.+)$", output)
        self._run(["install", "--dry-run", "--report", "report.json", *arguments], reserving=True)
        report = json.loads((self._scratch / "report.json").read_bytes())
        return [_requirement(item) for item in report["install"]]

    def install(self, own: Sequence[str], others: Sequence[str]) -> None:
        """Install just these. The names stay reserved while others' packages are built, which has requirements too."""
        if own:
            self._run(["install", "--no-deps", *own])
        if others:
            self._run(["install", "--no-deps", *others], reserving=True)

    def uninstall(self, names: Sequence[str]) -> None:
        if self._uv:
            self._run(["uninstall", *names])
        else:
            self._run(["uninstall", "--yes", *names])

    def _run(self, arguments: list[str], reserving: bool = False) -> str:
        environment = dict(os.environ)
        if self._uv:
            command = [self._uv, "pip", *arguments, "--python", sys.executable, "--color", "never"]
            variables = ("UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")
            constraints = _CONSTRAINTS
        else:
            command = [sys.executable, "-m", "pip", *arguments]
            variables = ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT")  # an older pip applies the first to builds too
            constraints = (self._scratch / _CONSTRAINTS).as_uri()
        if reserving:
            for variable in variables:  # each is a list, split at spaces
                environment[variable] = f"{environment.get(variable, '')} {constraints}".strip()
        # In the scratch folder, no file of the current one is taken for a module or for the installer's settings.
        done = subprocess.run(
            command, cwd=self._scratch, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        output = done.stdout.decode(errors="replace").replace("\r\n", "\n")
        if done.returncode:
            ending = output.strip().splitlines()[-30:]  # what comes before it is progress
            raise ConfigError("\n".join([f"{'uv' if self._uv else 'pip'} failed:", *ending]))
        return output


def _write_stand_in(package: Package, folder: Path) -> Path:
    stem = f"{package.name.replace('-', '_')}-{package.version}"
    extras = set(re.findall(r"""extra == ['"]([^'"]+)""", "\n".join(package.requires)))
    metadata = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {package.version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in extras]
    metadata += [f"Requires-Dist: {requirement}" for requirement in package.requires]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path


def _requirement(item: dict[str, Any]) -> str:
    """One item of pip's report."""
    name, origin = item["metadata"]["name"], item["download_info"]
    if not item["is_direct"]:
        return f"{name}=={item['metadata']['version']}"
    url = origin["url"]
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    if "subdirectory" in origin:
        url += f"#subdirectory={origin['subdirectory']}"
    return f"{name} @ {url}"
