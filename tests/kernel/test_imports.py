"""What may import what."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECTS = sorted(path.parent for path in ROOT.glob("*/*/pyproject.toml") if path.parts[-3] in ("plugins", "contrib"))
PACKAGES = [f"seamline_{project.name}" for project in PROJECTS]
OUTSIDE = ["httpx", "httpx2", "httpcore", "openai", "anthropic", "socket", "ssl", "http", "sqlite3"]


def contract(name, sources, forbidden):
    head = f"[importlinter:contract:{name}]\nname = {name}\ntype = forbidden\nallow_indirect_imports = True\n"
    return head + "\n  ".join(["source_modules =", *sources]) + "\n" + "\n  ".join(["forbidden_modules =", *forbidden])


def private_modules(package):
    (folder,) = [*ROOT.glob(f"*/src/{package}"), *ROOT.glob(f"*/*/src/{package}")]
    found = [path.relative_to(folder.parent).with_suffix("").parts for path in folder.rglob("_[a-z]*")]
    outermost = [parts for parts in found if not any(part.startswith("_") for part in parts[:-1])]
    return [".".join(parts) for parts in outermost if "templates" not in parts]


def test_the_import_contracts_are_kept(tmp_path):
    """The contracts are written out from the folders, so that a new plugin cannot be left out of them."""
    everyone = ["seamline", *PACKAGES]
    sections = [
        "[importlinter]\ninclude_external_packages = True\nroot_packages =\n  " + "\n  ".join(everyone),
        contract("the kernel imports no plugin, vendor or socket", ["seamline"], PACKAGES + OUTSIDE),
        *(
            contract(f"nobody imports the private modules of {owner}", [p for p in PACKAGES if p != owner], private)
            for owner in everyone
            if (private := private_modules(owner))
        ),
    ]
    (config := tmp_path / "contracts.ini").write_text("\n".join(sections))
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--config", config]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_kernels_layers_are_kept():
    """The contract is in kernel/pyproject.toml."""
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", ROOT / "kernel/pyproject.toml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.name)
def test_a_plugin_imports_public_names_of_distributions_that_it_declares(project):
    manifest = tomllib.loads((project / "pyproject.toml").read_text())["project"]
    extras = [item for extra in manifest.get("optional-dependencies", {}).values() for item in extra]
    declared = {re.match(r"[\w-]+", item)[0] for item in [*manifest["dependencies"], *extras, manifest["name"]]}
    assert not any("==" in item.partition(";")[0] for item in manifest["dependencies"])
    for path in project.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (top := (node.module or "").partition(".")[0]).startswith(
                "seamline"
            ):
                assert ("seamline-kernel" if top == "seamline" else top.replace("_", "-")) in declared, path
                own = top == f"seamline_{project.name}"
                assert own or not any(re.match("_[a-z]", alias.name) for alias in node.names), path


def test_the_kernel_names_no_vendor():
    source = "".join(path.read_text() for path in (ROOT / "kernel/src").rglob("*.py"))
    assert not re.findall(r"openai|anthropic|ollama|claude|gemini|llama", source, re.I)


@pytest.mark.parametrize("code", ["import seamline", "from seamline.cli import main; main(['--help'])"])
def test_nothing_heavy_loads_before_it_is_needed(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
    loaded = subprocess.run(
        [sys.executable, "-c", report + code], capture_output=True, text=True, check=True
    ).stderr.split()
    assert "seamline" in loaded
    assert not {"pydantic", "pydantic_core", "anyio", "pluggy", *PACKAGES} & set(loaded)
