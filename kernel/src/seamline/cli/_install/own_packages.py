"""Seamline's own packages: which there are, and where each one's source is.

They are in no index, and a package there with one of their names may be a stranger's. So they come from the checkout,
git repository or folder of wheels that this installation came from.
"""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import tomllib
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import Distribution, PackageNotFoundError, PathDistribution, distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from seamline._values.errors import ConfigError

ROOT = "seamline"  # has no code, and depends on every standard package
KERNEL = "seamline-kernel"


@dataclass
class Package:
    name: str
    version: str = "0.2.0"
    requires: list[str] = field(default_factory=list)  # as in a wheel's metadata, so with its extras' too
    offers: set[str] = field(default_factory=set)  # the names of its plugins, presets, model prefixes and commands
    source: Path | None = None  # a project's folder, or a wheel


def package_name(requirement: str) -> str:
    """The name that a requirement starts with, in the spelling that installers compare."""
    name = re.split(r"[^\w.-]", requirement.strip())[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def package_of(dist: Distribution, source: Path | None = None) -> Package:
    offers = {point.name for point in dist.entry_points if point.group.startswith("seamline.")}
    return Package(package_name(dist.name), dist.version, dist.requires or [], offers, source)


def installed_package(name: str) -> Package | None:
    try:
        return package_of(distribution(name))
    except PackageNotFoundError:
        return None


def read_package(source: Path) -> Package | None:
    """What a wheel or a project's folder holds. None if only building it would tell."""
    with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile):
        if source.is_dir():
            return _read_project(source)
        with zipfile.ZipFile(source) as wheel:
            (info,) = [path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info")]
            return package_of(PathDistribution(info), source)
    return None


def _read_project(folder: Path) -> Package:
    project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requires = list(project.get("dependencies", ()))
    for extra, lines in project.get("optional-dependencies", {}).items():
        for line in lines:
            requirement, _, marker = line.partition(";")
            condition = f"({marker}) and " if marker else ""
            requires.append(f'{requirement}; {condition}extra == "{extra}"')
    groups = project.get("entry-points", {})
    offers = {name for group in groups if group.startswith("seamline.") for name in groups[group]}
    return Package(package_name(project["name"]), project["version"], requires, offers, folder)


def own_packages(source: Path | None) -> dict[str, Package]:
    """All of them by name. Those that `source` lacks are known from the root's list, and have no source."""
    found = {}
    if source:
        projects = [source, source / "kernel", *source.glob("plugins/*/"), *source.glob("contrib/*/")]
        for package in map(read_package, [*projects, *sorted(source.glob("seamline*.whl"))]):
            if package and package.name.startswith(ROOT):
                found[package.name] = package
    for root in filter(None, [found.get(ROOT), installed_package(ROOT)]):
        for name in map(package_name, root.requires):
            found.setdefault(name, Package(name))
        found[ROOT] = Package(ROOT, root.version)  # so that installing one package never brings all the others
    return found


def local_source() -> Path | None:
    """The checkout or the folder of wheels that the kernel was installed from, if it is still there."""
    from urllib.request import url2pathname

    for origin in _origins():
        address = urlsplit(origin["url"])
        if address.scheme == "file" and "vcs_info" not in origin:
            path = Path(url2pathname(address.path))
            for folder in (path, path.parent):
                if is_source(folder):
                    return folder
    return None


def is_source(folder: Path) -> bool:
    return (folder / "kernel/pyproject.toml").is_file() or any(folder.glob("seamline_kernel-*.whl"))


def cloned_source(scratch: Path) -> Path | None:
    """If this was installed from a git URL, a clone of that commit in `scratch`."""
    for origin in _origins():
        if origin.get("vcs_info", {}).get("vcs") == "git" and shutil.which("git"):
            clone = scratch / "source"
            _git("clone", "--quiet", "--no-checkout", "--", origin["url"], str(clone))
            _git("-C", str(clone), "checkout", "--quiet", "--detach", origin["vcs_info"]["commit_id"])
            return clone
    return None


def _git(*arguments: str) -> None:
    done = subprocess.run(["git", *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        problem = f"Cannot fetch the repository that Seamline was installed from: {done.stderr.strip()}"
        raise ConfigError(f"{problem}\nGive a checkout of it with --source FOLDER.")


def _origins() -> Iterator[dict[str, Any]]:
    """What installers have recorded about where the root and the kernel came from."""
    for name in (ROOT, KERNEL):
        with suppress(PackageNotFoundError):
            recorded = distribution(name).read_text("direct_url.json")
            if recorded:
                yield json.loads(recorded)
