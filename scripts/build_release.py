"""Builds every distribution's wheel and source archive for a release, and checks them. It uploads nothing.

It needs hatchling and twine, which `tests/run --setup` installs.
"""

import argparse
import email
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from hatchling.build import build_sdist, build_wheel
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def build(out: Path) -> list[Path]:
    """From a copy of the files that git knows, so that no stray file is published and each project has the licence."""
    os.environ["SEAMLINE_RELEASE"] = "1"
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        for name in filter(lambda name: (ROOT / name).is_file(), listed):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
        parts = [path.parent for top in ("plugins", "contrib") for path in sorted(copy.glob(f"{top}/*/pyproject.toml"))]
        for project in [copy, copy / "kernel", *parts]:
            shutil.copy(ROOT / "LICENSE", project)
            with chdir(project):
                build_sdist(str(out))
                build_wheel(str(out))
    return sorted(out.glob("*.whl"))


def problems(wheels: list[Path]) -> Iterator[str]:
    versions = {wheel.name.split("-")[0].replace("_", "-"): wheel.name.split("-")[1] for wheel in wheels}
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            files, package = archive.namelist(), wheel.name.split("-")[0]
            info = f"{package}-{wheel.name.split('-')[1]}.dist-info"
            metadata = email.message_from_bytes(archive.read(f"{info}/METADATA"))
            if package == "seamline_kernel":
                declared = re.search(r'__version__ = "(.*)"', archive.read("seamline/__init__.py").decode())
                if not declared or declared[1] != metadata["Version"]:
                    yield f"{wheel.name}: seamline.__version__ is not {metadata['Version']}."
        if f"{info}/licenses/LICENSE" not in files:
            yield f"{wheel.name} has no licence."
        if package != "seamline" and not any(name.endswith("/py.typed") for name in files):
            yield f"{wheel.name} has no py.typed."
        for needed in map(Requirement, metadata.get_all("Requires-Dist", ())):
            if needed.url:
                yield f"{wheel.name} depends on an address: {needed}."
            elif needed.name.startswith("seamline") and needed.name not in versions:
                yield f"{wheel.name} depends on {needed.name}, which is not in this release."
            elif needed.name in versions and versions[needed.name] not in needed.specifier:
                yield f"{wheel.name} needs {needed}, but this release has {versions[needed.name]}."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "dist/release", help="new or empty")
    folder = parser.parse_args().folder.resolve()
    if folder.exists() and any(folder.iterdir()):
        sys.exit(f"{folder} is not empty. Empty it, or name another folder.")
    built = build(folder)
    if found := list(problems(built)):
        sys.exit("\n".join(found))
    command = [sys.executable, "-m", "twine", "--no-color", "check", "--strict", *sorted(folder.iterdir())]
    if (checked := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(checked.stdout + checked.stderr)
    print(f"{len(built)} distributions are built and checked in {folder}.")
