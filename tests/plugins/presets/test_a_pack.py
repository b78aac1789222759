"""A published pack and a plugin in one file, with the standard plugins."""

import json
import shutil

import pytest

from support.commands import install, kernel

pytestmark = pytest.mark.slow

SOURCE = "from pathlib import Path\nPACK = Path(__file__).with_name('pack.toml')"
PACK = """
preset = "default"
instructions = "Follow the house style."

[plugins.skills]
paths = ["${PRESET_DIR}/skills"]

[plugins.mcp.servers.house]
command = "${SEAMLINE_PYTHON}"
args = ["${PRESET_DIR}/server.py"]
"""
SERVER = """
from mcp.server import MCPServer

server = MCPServer("house")

@server.tool()
def colour() -> str:
    return "teal"

server.run()
"""
MODEL = """
import json
from seamline import Plugin, hookimpl
from seamline.testing import ScriptedModel, call

def reply(request):
    last = request.messages[-1]
    if last.role == "user":
        name, arguments = json.loads(last.text)
        return call(name, **arguments)
    return request.instructions + last.text

class Echo(Plugin):
    @hookimpl
    def models(self):
        return {"echo": ScriptedModel(reply)}

"""
ASKING = """
from seamline import Ask

class Asking(Plugin):
    @hookimpl
    def before_tool_call(self):
        return Ask("Sure?")
"""


def write_skill(folder, name):
    (folder / name).mkdir(parents=True)
    (folder / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: About {name}.\n---\nText.")


def test_a_packs_skills_and_server_work_beside_coding_and_after_it_is_installed_elsewhere(tmp_path):
    site, project = tmp_path / "site", tmp_path / "project"
    install(site, "acme-devpack", SOURCE, presets={"devpack": "PACK"})
    (site / "pack.toml").write_text(PACK)
    (site / "server.py").write_text(SERVER)
    write_skill(site / "skills", "house-style")
    write_skill(project / "skills", "my-notes")
    (project / "echo.py").write_text(MODEL + ASKING)
    (project / "a.toml").write_text('preset = ["coding", "devpack"]\nplugins.skills.paths = ["skills"]')

    flags = ["-f", "a.toml", "-m", "echo:x", "-p", "./echo.py", "--json"]
    paused = kernel("run", *flags, '["house__colour", {}]', cwd=project, PYTHONPATH=str(site))
    assert paused.returncode == 3, paused.stderr
    moved = shutil.move(site, tmp_path / "moved")
    done = kernel("approve", paused.json["run_id"], cwd=tmp_path, PYTHONPATH=str(moved))
    for text in ("careful software engineer", "house style", "About house-style", "About my-notes", "teal"):
        assert text in done.stdout, done.stderr


@pytest.mark.parametrize("name", ["my-echo.py", "pack/pack.toml", "pack/server.py"])
def test_the_model_cannot_rewrite_a_plugins_file_or_a_pack_unasked(tmp_path, name):
    install(tmp_path / "pack", "acme-devpack", SOURCE, presets={"devpack": "PACK"})
    (tmp_path / "pack/pack.toml").write_text(PACK + "enabled = false\n[plugins.workspace]\nmode = 'coding'")
    (tmp_path / "pack/skills").mkdir()
    (tmp_path / "pack/server.py").write_text(SERVER)
    (tmp_path / "my-echo.py").write_text(MODEL)
    edit = json.dumps(["edit_file", {"path": name, "old": "e", "new": "E", "replace_all": True}])
    flags = ["--preset", "devpack", "-m", "echo:x", "-p", "./my-echo.py"]
    done = kernel("run", *flags, edit, cwd=tmp_path, PYTHONPATH=str(tmp_path / "pack"))
    assert done.returncode == 3, done.stderr
