"""Gives the root distribution its dependencies: the kernel, every folder of plugins/, and an extra per contrib/ folder.

From a checkout they are references to the sibling folders, so that no name of ours is looked up in an index.
With SEAMLINE_RELEASE=1 they are version ranges, for wheels that are installed together.
"""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


def read(manifest: Path) -> Any:
    return tomllib.loads(manifest.read_text(encoding="utf-8"))["project"]


def with_siblings(manifest: Path) -> list[Path]:
    """A contrib package, and those beside it that it needs."""
    names = [match[1] for line in read(manifest)["dependencies"] if (match := re.match(r"seamline-(\w+)", line))]
    siblings = [path for name in names if (path := manifest.parents[1] / name / "pyproject.toml").is_file()]
    return [manifest, *(path for sibling in siblings for path in with_siblings(sibling))]


def extra(manifest: Path) -> list[Path]:
    """Those, and the packages beside it that add to it through its own group of entry points."""
    group = f"seamline.{manifest.parent.name}"
    siblings = sorted(manifest.parents[1].glob("*/pyproject.toml"))
    adding = [sibling for sibling in siblings if group in read(sibling).get("entry-points", {})]
    return [path for package in [manifest, *adding] for path in with_siblings(package)]


def requirement(manifest: Path) -> str:
    project = read(manifest)
    if os.environ.get("SEAMLINE_RELEASE") == "1":
        next_major = int(project["version"].partition(".")[0]) + 1
        return f"{project['name']}>={project['version']},<{next_major}"
    return f"{project['name']} @ {manifest.parent.as_uri()}"


class Siblings(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        standard = [root / "kernel/pyproject.toml", *sorted(root.glob("plugins/*/pyproject.toml"))]
        metadata["dependencies"] = [requirement(manifest) for manifest in standard]
        metadata["optional-dependencies"] = {
            manifest.parent.name: [requirement(needed) for needed in extra(manifest)]
            for manifest in sorted(root.glob("contrib/*/pyproject.toml"))
        }
