"""Gives the root distribution its dependencies: the kernel, every folder of plugins/, and an extra per contrib/ folder.

From a checkout they are references to the sibling folders, so that no name of ours is looked up in an index.
With SEAMLINE_RELEASE=1 they are version ranges, for wheels that are installed together.
"""

import os
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


def requirement(manifest: Path) -> str:
    project = tomllib.loads(manifest.read_text(encoding="utf-8"))["project"]
    if os.environ.get("SEAMLINE_RELEASE") == "1":
        return f"{project['name']}~={project['version']}"
    return f"{project['name']} @ {manifest.parent.as_uri()}"


class Siblings(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        standard = [root / "kernel/pyproject.toml", *sorted(root.glob("plugins/*/pyproject.toml"))]
        metadata["dependencies"] = [requirement(manifest) for manifest in standard]
        metadata["optional-dependencies"] = {
            manifest.parent.name: [requirement(manifest)] for manifest in sorted(root.glob("contrib/*/pyproject.toml"))
        }
