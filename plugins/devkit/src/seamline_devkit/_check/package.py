"""Checks of a plugin's distribution: its kernel range, what it imports, and what that costs."""

from __future__ import annotations

import ast
import json
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from packaging.version import Version

from seamline_devkit._check.report import Report
from seamline_devkit._check.scratch import NETWORK_EVENTS

MAX_IMPORT_RATIO, MAX_IMPORT_SECONDS = 4, 60
_LAZY = "Do that work, and import heavy libraries, inside the hook or tool that needs them, or in `lifespan`."
_MEASURE = """
import importlib, json, os, sys, time
module, sys.path[:], events = json.loads(sys.argv[1])
result, slept, network = os.fdopen(os.dup(1), "w"), [], []
os.dup2(2, 1)
def refuse(event, arguments):
    if event in events:
        network.append(event)
        raise ConnectionRefusedError("kernel check allows no network")
sys.addaudithook(refuse)
from seamline import Agent, Plugin
kernel, known, time.sleep = time.process_time(), set(sys.modules), slept.append
try:
    importlib.import_module(module)
except BaseException:
    pass
ratio = (time.process_time() - kernel + sum(slept)) / kernel
new = {name.partition(".")[0] for name in set(sys.modules) - known} - known - sys.stdlib_module_names
json.dump([ratio, bool(network), sorted(name for name in new if name[0] != "_")], result)
result.flush()
os._exit(0)
"""


def check_kernel_range(report: Report, name: str, requires: list[str]) -> bool:
    """False if the plugin does not accept this kernel."""
    installed = Version(version("seamline-kernel"))
    example = f'"seamline-kernel>={installed.major}.{installed.minor},<{installed.major + 1}"'
    wanted: list[Specifier] = []
    for line in requires:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        applies = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        if applies and canonicalize_name(requirement.name) == "seamline-kernel":
            wanted += requirement.specifier
    if not wanted:
        report.add(
            "kernel-range",
            f"{name} does not say which kernels it works with.",
            f"Put {example} in the dependencies of pyproject.toml, and install the plugin again.",
        )
    if unmet := [str(clause) for clause in wanted if not clause.contains(installed, prereleases=True)]:
        report.add(
            "kernel-range",
            f"{name} needs seamline-kernel{','.join(unmet)}, and {installed} is installed.",
            f"Install a kernel in that range or, if the plugin works with this one, depend on {example}.",
        )
    return not unmet


def check_import_cost(report: Report, module: str) -> bool:
    """In a new process, by CPU time, so that a busy machine changes nothing. False if importing here is unsafe."""
    command = [sys.executable, "-c", _MEASURE, json.dumps([module, sys.path, sorted(NETWORK_EVENTS)])]
    for _ in range(2):  # the first import may have had to compile
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=MAX_IMPORT_SECONDS)
            ratio, network, loaded = json.loads(done.stdout)
        except subprocess.TimeoutExpired:
            report.add("import-cost", f"Importing {module} did not end in {MAX_IMPORT_SECONDS} seconds.", _LAZY)
            return False
        except ValueError:
            problem = f"Importing {module} ended the process, with status {done.returncode}."
            report.add("loading", problem, f'See why with: python -X faulthandler -c "import {module}"')
            return False
        if network:
            report.add("import-cost", f"Importing {module} uses the network.", _LAZY)
            return False
        if ratio <= MAX_IMPORT_RATIO:
            return True
    others = ", ".join(name for name in loaded if name != module.partition(".")[0])
    report.add(
        "import-cost",
        f"Importing {module} costs {ratio:.1f} times as much as starting the kernel; the limit is {MAX_IMPORT_RATIO}."
        + (f" It loads {others}." if others else ""),
        f'{_LAZY} This shows where the time goes: python -X importtime -c "import {module}"',
    )
    return True


def sources(module: str) -> list[Path]:
    """The Python files of the module's top package, found without importing it."""
    try:
        spec = find_spec(module.partition(".")[0])
    except (ImportError, ValueError):
        return []
    if spec and spec.submodule_search_locations:
        return sorted(file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec and spec.origin and spec.origin.endswith(".py") else []


def check_private_imports(report: Report, module: str, files: list[Path]) -> None:
    if not files:
        report.skip("Its source was not found.", "private-imports")
    for file in files:
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError, OSError):
            continue  # a template, or a fault that loading reports
        for line, name in _imported(tree):
            top, *rest = name.split(".")
            foreign = top.partition("_")[0] == "seamline" and top != module.partition(".")[0]
            if foreign and any(part.startswith("_") and not part.endswith("__") for part in rest):
                report.add(
                    "private-imports",
                    f"{file}, line {line}, imports {name}, which may change in any release.",
                    f"Import it from {top}, or from a module of it with no underscore. If it is not there, "
                    "a seam is missing: ask for one.",
                )


def _imported(tree: ast.AST) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from ((node.lineno, alias.name) for alias in names)
            case ast.ImportFrom(module=str(module), names=names, level=0):
                yield from ((node.lineno, f"{module}.{alias.name}") for alias in names)
            case ast.Attribute(value=ast.Name(id="seamline"), attr=attribute):
                yield node.lineno, f"seamline.{attribute}"
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield node.lineno, name
