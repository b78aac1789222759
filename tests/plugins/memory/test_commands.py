import shlex
import sys
from pathlib import Path

import anyio

from seamline import Agent
from seamline_memory import Memories
from support.forked import kernel


def seed(tenant=""):
    async def save():
        async with Memories.open(Agent(plugins=["memory"]), tenant=tenant) as memories:
            await memories.archive(["明天去图书馆还书"], source="session:a", kind="conversation")
            return await memories.remember("rack-07 isn't wired \x1b[2J", tags=["ops"])

    return anyio.run(save)


def test_list_search_and_forget():
    note = seed("acme")

    def memory(*arguments):
        return kernel("memory", *arguments, "--tenant", "acme")

    listing = memory("list").stdout
    assert note.id in listing and "\x1b" not in listing and "还书" not in listing
    assert memory("search", "还书", "--json").json["memories"][0]["source"] == "session:a"
    refused = memory("forget", note.id, "nothing")
    assert refused.returncode == 2 and "'nothing' is not the id" in refused.stderr
    assert len(memory("forget", note.id, "--source", "session:a", "--json").json["erased"]) == 2
    assert memory("list", "--all", "--json").json == {"memories": []}


def editor(tmp_path, source):
    (script := tmp_path / "editor.py").write_text(f"import sys, pathlib\nfile = pathlib.Path(sys.argv[1])\n{source}")
    return shlex.join([sys.executable, str(script)])


def test_an_edit_keeps_a_note_that_was_saved_meanwhile(tmp_path):
    seed()
    source = (
        "file.write_text(file.read_text().replace('rack-07', 'rack-09'))\n"
        "from seamline import Agent\nfrom seamline.testing import *\n"
        "Agent(ScriptedModel([call('remember', fact='Meanwhile'), 'Ok.']), plugins=['memory']).run_sync('Go.')"
    )
    text = Path(kernel("memory", "edit", "--json", VISUAL=editor(tmp_path, source)).json["path"]).read_text()
    assert "rack-09" in text and "Meanwhile" in text and "rack-07" not in text


def test_an_unreadable_edit_is_kept_aside(tmp_path):
    done = kernel("memory", "edit", VISUAL=editor(tmp_path, "file.write_text('```')"), TMPDIR=str(tmp_path))
    assert done.returncode == 2 and "never ends" in done.stderr
    assert Path(done.stderr.split("Your edit is in ")[1].strip()).read_text() == "```"


def test_the_agent_file_chooses_the_memories_and_its_other_plugins_stay_closed(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "from seamline import *\nclass Noisy(Plugin):\n    @hookimpl\n    async def lifespan(self): raise OSError\n"
    )
    (tmp_path / "a.toml").write_text('[plugins.memory]\nfolder = "kept"\nscope = "user"\n[plugins."noisy:Noisy"]\n')
    done = kernel("memory", "edit", "--path", "-f", "a.toml")
    assert done.stdout.strip() == str(tmp_path / "kept/default/user/MEMORY.md")
