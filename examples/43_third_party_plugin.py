"""Two published plugins, found by their entry points: one declares a seam, and the other fills it.

Their projects are in the folders beside this file. `kernel new NAME` starts one of your own.
The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: define_term:
Prints: HTTP 404: Not Found.
"""

import os
import sys
import tempfile
import tomllib
from pathlib import Path

from seamline import Agent
from seamline.testing import ScriptedModel, call


def install(project: Path, site: Path) -> None:
    """What `pip install -e PROJECT` does, but only for this process."""
    about = tomllib.loads((project / "pyproject.toml").read_text())["project"]
    (info := site / f"{about['name'].replace('-', '_')}-{about['version']}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {about['name']}\nVersion: {about['version']}\n")
    points = [f"{name} = {target}" for name, target in about["entry-points"]["seamline.plugins"].items()]
    (info / "entry_points.txt").write_text("\n".join(["[seamline.plugins]", *points]))
    sys.path += [str(site), str(project / "src")]


with tempfile.TemporaryDirectory() as site:
    for name in ("seamline-glossary", "seamline-http-terms"):
        install(Path(__file__).parent / name, Path(site))

    scripted = ScriptedModel([call("define", term="404"), lambda request: request.messages[-1].text])
    agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, plugins=["http-terms"])  # which requires `glossary`

    seam = next(seam for seam in agent.describe(unused=False)["seams"] if seam["name"] == "define_term")
    print(f"{seam['name']}: {', '.join(seam['plugins'])}")
    print(agent.run_sync("Look up 404 in the glossary."))
