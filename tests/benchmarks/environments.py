"""Each system's own virtual environment, under .tools/benchmarks. Delete a peer's to measure its newest release."""

import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS = {  # the likely best comes first, since it sets the others' cap
    "lovia": ["lovia"],
    "avo": ["avo[providers]"],
    "agno": ["agno[openai,sqlite]"],
    "langgraph": ["langgraph", "langchain", "langchain-openai", "langgraph-checkpoint-sqlite"],
    "openai-agents": ["openai-agents"],
    "pydantic-ai": ["pydantic-ai-slim[openai]"],
}
REQUIREMENTS = {"seamline": [str(ROOT)], "httpx-loop": ["httpx"], **PEERS}
SYSTEMS = (*REQUIREMENTS, "default-preset")


def uv(*arguments):
    program = shutil.which("uv") or shutil.which("uv", path=ROOT / ".tools/uv/bin")
    if not program:
        sys.exit("The benchmark needs uv. Run `tests/run --setup` first.")
    subprocess.run([program, "--quiet", *arguments], check=True)


@cache
def environment(system):
    """Seamline is installed as a user would, with all its standard plugins, and again wherever the source is newer."""
    if system == "default-preset":
        return environment("seamline")
    folder = ROOT / ".tools/benchmarks" / system
    stamp, install = folder / "installed", ["pip", "install", "--compile-bytecode", "--python", folder]
    built = stamp.stat().st_mtime if stamp.exists() else 0
    stale = []
    for manifest in [ROOT / "kernel/pyproject.toml", *ROOT.glob("plugins/*/pyproject.toml")] * (system == "seamline"):
        if any(path.stat().st_mtime > built for path in (manifest, *manifest.parent.glob("src/**/*.py"))):
            stale.append(f"--reinstall-package=seamline-{manifest.parent.name}")
    if stale or not built:
        print(f"Installing {system}", file=sys.stderr)
        if not folder.exists():
            uv("venv", "--python", sys.executable, folder)
        begun = folder / "installing"
        begun.touch()
        uv(*install, *stale, *REQUIREMENTS[system])
        begun.replace(stamp)
    return folder


def version(peer):
    name = PEERS[peer][0].partition("[")[0]
    [site] = environment(peer).glob("lib/*/site-packages")
    return next(distributions(name=name, path=[str(site)])).version
