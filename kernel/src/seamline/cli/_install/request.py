"""From what was typed after `kernel plugins install` to what will be installed."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from seamline._seams.discovery import installed
from seamline._values.errors import ConfigError, suggest
from seamline.cli._install.installers import Installer
from seamline.cli._install.own_packages import KERNEL, ROOT, Package, installed_package, package_name, read_package
from seamline.cli._options import preset_document

NO_SOURCE = (
    "Seamline's source is not where it was installed from. Give a checkout, or its wheels, with --source FOLDER."
)


@dataclass
class Plan:
    """Everything that will be installed, as the installer's arguments and as lines for a person."""

    own: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)


class Request:
    """The packages that a person has asked for. `own` is all of Seamline's, by name."""

    def __init__(self, own: dict[str, Package], *, editable: bool, from_index: bool) -> None:
        self._own = dict(own)
        self._editable = editable
        self._from_index = from_index
        self._kept = {name: package for name in own if name != ROOT and (package := installed_package(name))}
        self._arguments: list[str] = []
        self._editable_folders: set[str] = set()

    def add(self, typed: str) -> None:
        """A path, a URL, one of our packages or something that it offers, or a requirement for an index."""
        if re.match(r"([\w.\[\],-]+ *@ *)?[\w+]+://", typed):
            self._add_other(typed)
        elif typed.startswith((".", "~")) or "/" in typed or os.sep in typed or typed.endswith((".whl", ".tar.gz")):
            self._add_path(typed)
        else:
            self._add_name(typed)

    def _add_path(self, typed: str) -> None:
        text, bracket, extras = typed.partition("[")
        path = Path(text).expanduser().resolve()
        if not path.exists():
            raise ConfigError(f"There is no file or folder {path}.")
        if path.suffix == ".py":
            raise ConfigError(f"A plugin in one file needs no installing. Enable it with: -p {typed}")
        if path.is_dir() and not any((path / file).is_file() for file in ("pyproject.toml", "setup.py")):
            raise ConfigError(
                f"{path} has no pyproject.toml. Name a project's folder, or a wheel, as in dist/NAME.whl."
            )
        package = read_package(path)
        is_editable = self._editable and path.is_dir()
        if is_editable:
            self._editable_folders.add(path.as_uri())
        if package and package.name == ROOT:
            raise ConfigError(f"{path} is all of Seamline. Name the plugins that you want, and give it as --source.")
        if package and package.name in self._own:
            self._own[package.name] = package
            self._kept.pop(package.name, None)  # naming its path installs it again
            self._arguments.append(package.name + bracket + extras)
        elif is_editable:
            self._add_other("--editable", str(path) + bracket + extras)
        else:
            self._add_other(str(path) + bracket + extras)

    def _add_name(self, typed: str) -> None:
        name = package_name(typed)
        offering = [own.name for own in self._own.values() if typed in own.offers or own.name == f"{ROOT}-{typed}"]
        if not name or typed.startswith("-"):
            raise ConfigError(f"{typed!r} is not a name, a path or a URL.")
        if name in self._own:
            self._arguments.append(typed)
        elif offering and not self._from_index:
            self._arguments += offering + self._packages_of_preset(typed)
        elif self._from_index or name.startswith(f"{ROOT}-") or re.search("[<>=]", typed):
            self._add_other(typed)
        elif ROOT not in self._own:
            raise ConfigError(NO_SOURCE)
        else:
            # Error messages print this command with a missing plugin's name, which anyone could take in an index.
            known = [
                offered.removeprefix(f"{ROOT}-") for own in self._own.values() for offered in {own.name, *own.offers}
            ]
            raise ConfigError(
                f"'{typed}' is not one of Seamline's own. {suggest(typed, known)} For someone else's, give its "
                f"package's path, as in ./{typed}, or URL. To take '{typed}' from a package index, add --from-index."
            )

    def _packages_of_preset(self, name: str) -> list[str]:
        """Ours that an installed preset needs. Its own package does not depend on them all."""
        if name not in installed("presets"):
            return []
        plugins = preset_document(name)["plugins"]
        return [own.name for own in self._own.values() if not own.offers.isdisjoint(plugins)]

    def _add_other(self, *arguments: str) -> None:
        if ROOT not in self._own:  # then we cannot tell which of its requirements are ours
            raise ConfigError(NO_SOURCE)
        self._arguments += arguments

    def plan(self, installer: Installer) -> Plan:
        """Resolve the request. What is installed of ours stays as it is, and its requirements still hold."""
        if KERNEL not in self._own:
            raise ConfigError(NO_SOURCE)
        installer.reserve({**self._own, **self._kept}.values())
        plan = Plan()
        for requirement in sorted(installer.resolve([*self._arguments, *self._kept]), key=package_name):
            name = package_name(requirement)
            if name in self._kept or name == ROOT:
                continue
            if name in self._own:
                self._plan_own(self._own[name], plan)
            else:
                self._plan_other(name, requirement, plan)
        return plan

    def _plan_own(self, package: Package, plan: Plan) -> None:
        if not package.source:
            raise ConfigError(f"This needs {package.name}. {NO_SOURCE}")
        if package.source.as_uri() in self._editable_folders:
            plan.own.append("--editable")
        plan.own.append(str(package.source))
        plan.shown.append(f"{package.name} {package.version}, from {package.source}")

    def _plan_other(self, name: str, requirement: str, plan: Plan) -> None:
        url = requirement.partition(" @ ")[2]
        if url in self._editable_folders:
            plan.others += ["--editable", url]
        else:
            plan.others.append(requirement)
        line = f"{name}, from {url}"
        if not url:
            line = f"{name} {requirement.partition('==')[2]}, from the package index"
        replaced = installed_package(name)
        if replaced:
            line += f", in place of {replaced.version}"
        plan.shown.append(line)
