"""The distributions of this repository, and the tables that list them."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Package:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def readme(self) -> Path:
        return self.folder / "README.md"

    @property
    def link(self) -> str:
        """From a page in docs/."""
        return f"../{self.readme.relative_to(ROOT).as_posix()}"

    @property
    def description(self) -> str:
        return tomllib.loads((self.folder / "pyproject.toml").read_text("utf-8"))["project"]["description"]


def packages(group: str) -> list[Package]:
    return [Package(path.parent) for path in sorted(ROOT.glob(f"{group}/*/pyproject.toml"))]


def everything() -> list[Package]:
    return [*packages("plugins"), *packages("contrib")]


def table(group: str) -> str:
    rows = (f"| [{package.name}]({package.link}) | {package.description} |" for package in packages(group))
    return "\n".join(["| package | job |", "|---|---|", *rows])


def limits() -> str:
    """Links to each README's section on limits, or to the whole where it has none."""
    links = []
    for package in everything():
        found = re.search(r"^#+ (Limits[\w ]*)$", package.readme.read_text("utf-8"), re.M)
        anchor = "#" + found[1].lower().replace(" ", "-") if found else ""
        links.append(f"[{package.name}]({package.link}{anchor})")
    return ",\n".join(links) + "."
