"""What an undo puts back, and what it leaves alone."""

import os
import shutil
import subprocess

import anyio
import pytest

from seamline import Agent, Run, SessionBusy, tool
from seamline.testing import ScriptedModel, call
from seamline_checkpoints import Checkpoints
from seamline_sandbox import Sandbox
from seamline_sqlite import Sqlite
from seamline_subagents import Subagent, Subagents
from seamline_workspace import Workspace
from support import programs


@pytest.mark.parametrize(
    "command",
    [
        "echo new > a.txt; rm b.bin; mkdir -p x/y; echo z > x/y/z",
        "chmod 700 a.txt src; chmod -x run.sh",
        "mv src lib",
        "rm -r src; echo file > src",
        "rm a.txt; mkdir a.txt; echo inside > a.txt/f",
        "rm link; ln -s b.bin link; ln -s nowhere dangling",
        "rm link a.txt; echo file > link; ln -s b.bin a.txt",
        "printf 'ORIGINAL' > a.txt; touch -r b.bin a.txt",
        "rm -rf ./*",
        "echo x > $'bad\\xff\\nname'; echo y > 名前",
    ],
)
async def test_undo_and_redo_give_the_exact_trees(desk, command):
    desk.write("a.txt"), desk.write("b.bin", bytes(range(256))), desk.write("src/deep/c.py", "one\r\ntwo")
    desk.write("run.sh").chmod(0o751)
    (desk.root / "link").symlink_to("a.txt")
    (desk.root / "empty").mkdir()
    before = desk.tree()
    await desk.run(command)
    after = desk.tree()
    assert after != before
    assert await desk.history().diff()

    assert not (await desk.undo()).left
    assert desk.tree() == before
    await desk.redo()
    assert desk.tree() == after
    await desk.undo()
    assert desk.tree() == before
    assert await desk.history().plan_undo() is None


async def test_it_goes_back_by_runs_or_turns_and_passes_over_those_that_changed_nothing(desk):
    await desk.run("echo 1 > a")
    await desk.run("echo 2 > a", call("edit_file", path="a", old="2", new="3"), "echo 4 > a")
    await desk.run("mkdir __pycache__")
    seen = []
    for turn in (True, False, False):
        await desk.undo(turn=turn)
        seen.append(desk.read("a"))
    assert seen == ["3", "1", None]


async def test_the_users_edits_between_turns_and_afterwards_stay(desk):
    for name in ("agent", "user", "between", "later"):
        desk.write(name)

    def edit():
        desk.write("user", "mine"), desk.write("new", "mine"), desk.write("between", "mine")

    await desk.run("echo x | tee agent between later; mkdir made", edit, "echo y >> between")
    desk.write("later", "mine"), desk.write("made/note", "mine")
    assert "user" not in await desk.history().diff()
    outcome = await desk.undo()

    assert outcome.restored == ("agent",) and set(outcome.left) == {"between", "later", "made/"}
    assert [desk.read(name) for name in ("user", "new", "later", "made/note")] == ["mine"] * 4
    assert desk.read("between") == "miney"


async def test_an_edit_that_was_overwritten_comes_back_with_a_redo(desk):
    desk.write("a")
    await desk.run("echo agent > a")
    desk.write("a", "mine")
    await desk.undo(overwrite=True)
    assert desk.read("a") == "original"
    await desk.redo()
    assert desk.read("a") == "mine"


async def test_an_edit_made_after_the_plan_stays(desk):
    await desk.run("echo agent > a")
    plan = await desk.history().plan_undo()
    desk.write("a", "mine")
    assert "a" in (await desk.history().apply(plan, overwrite=True)).left
    assert desk.read("a") == "mine"


async def test_a_paused_run_can_be_undone_and_resumed_and_edits_made_meanwhile_stay(desk):
    desk.use(workspace={"mode": "coding"})
    paused = await desk.run(call("write_file", path="a", content="x"), "echo x > b")
    desk.write("mine", "mine")
    assert (await desk.undo()).removed == ("a",)

    await desk.agent.resume(paused.run_id, answers={paused.questions[0].id: True})
    assert "a (removed)" in desk.model.requests[-1].messages[-1].text
    assert (await desk.undo()).removed == ("b",)
    assert desk.read("mine") == "mine"


async def test_an_edit_made_while_a_tool_waits_for_an_answer_is_not_taken_for_the_tools(desk):
    async def careful(run: Run) -> str:
        """Ask first."""
        await run.ask("go", "Go on?", approval=True)
        return "Done."

    desk.use(tools=[careful])
    await desk.run("echo x > a", call("careful"), approver=lambda question: bool(desk.write("mine")))
    outcome = await desk.undo()
    assert outcome.removed == ("a",) and desk.read("mine")


async def test_a_background_commands_changes_are_undone_but_those_that_may_be_the_users_only_on_request(desk):
    job = "read line; echo x > by_job"
    await desk.run(
        call("shell", command=job, background=True),
        lambda: desk.write("meanwhile"),
        [call("shell_send", id=1, text="go\n"), call("shell_poll", id=1, wait=30)],
    )
    plan = await desk.history().plan_undo()
    assert "meanwhile" in [revert.name for revert in plan.conflicts]
    await desk.undo(overwrite=True)
    assert desk.tree() == {}


async def test_what_a_background_command_does_as_it_is_stopped_is_recorded(desk):
    job = "trap 'echo bye > last; exit' TERM; echo > ready; while :; do sleep 0.02; done"
    await desk.run(call("shell", command=job, background=True), "until [ -e ready ]; do sleep 0.02; done")
    assert desk.read("last") == "bye"
    await desk.undo(overwrite=True)
    assert desk.tree() == {}


@pytest.mark.parametrize("own", [[], [Checkpoints()]])
async def test_a_sub_agents_changes_belong_to_its_parents_run(desk, own):
    def think(request):
        desk.write("mine")
        return "Done."

    model = ScriptedModel([call("shell", command="echo x > by_child"), think])
    child = Agent(model, plugins=[Workspace(root=desk.root, mode="trusted"), *own])
    desk.use(Subagents(agents={"helper": Subagent(agent=child, description="Helps.")}))
    await desk.run(call("helper", task="Go."))
    outcome = await desk.undo()
    assert outcome.removed == ("by_child",) and not outcome.left and desk.read("mine")


async def test_two_sessions_in_one_folder_undo_only_their_own(desk):
    await desk.run("echo 1 > one; echo 1 > both", session_id="one")
    await desk.run("echo 2 > two; echo 2 > both", session_id="two")
    assert await desk.history("one", tenant="other").plan_undo() is None
    outcome = await desk.undo("one")
    assert outcome.removed == ("one",) and list(outcome.left) == ["both"]
    assert (desk.read("two"), desk.read("both")) == ("2", "2")


async def test_what_another_session_does_during_a_call_is_not_undone_unasked(desk):
    async def slow() -> str:
        """Take a while."""
        model = ScriptedModel([call("write_file", path="theirs", content="x"), "Done."])
        await desk.agent.clone(model=model).run("Go.", session_id="other")
        with pytest.raises(SessionBusy, match="during a run"):
            await desk.history().plan_undo()
        return "Done."

    desk.use(tools=[slow])
    result = await desk.run(call("slow"))
    assert not any(message.result.is_error for message in result.messages if message.result)
    assert list((await desk.undo()).left) == ["theirs"]


async def test_a_cancelled_call_is_recorded(desk):
    started = anyio.Event()

    async def hang() -> str:
        """Write, and never return."""
        desk.write("half")
        started.set()
        await anyio.sleep_forever()

    desk.use(tools=[hang])
    desk.steps = [call("hang")]
    async with desk.agent.stream("Go.", session_id="s") as stream:
        await started.wait()
        stream.cancel()
        await stream.wait()
    assert (await desk.undo()).removed == ("half",)


async def test_secret_ignored_and_large_files_are_not_copied_and_the_user_is_told(desk):
    desk.use(max_file_bytes=100, workspace={"read": {"deny": ["private/**"]}})
    desk.write(".gitignore", "*.log\nbuild/\n[z-a]\n!\n")
    for name in (".env", "private/plan", "debug.log", "build/out", "node_modules/x"):
        desk.write(name, "UNCOPIED")
    desk.write("big", "UNCOPIED" * 100), desk.write("a")
    os.mkfifo(desk.root / "pipe")
    await desk.run("for f in .e* debug.log big a; do echo more >> $f; done; rm -r build; echo > new.log")
    outcome = await desk.undo(overwrite=True)

    assert outcome.restored == ("a",) and not outcome.removed
    assert set(outcome.left) == {".env", "debug.log", "big", "build", "new.log"}
    assert b"UNCOPIED" not in desk.stored()


async def test_an_ignored_file_that_a_call_names_is_copied(desk):
    desk.write(".gitignore", "build/"), desk.write("build/config.js"), desk.write("build/other", "UNCOPIED")
    before = desk.tree()
    await desk.run(
        call("edit_file", path="build/config.js", old="original", new="x"),
        call("write_file", path="build/sub/new.js", content="x"),
    )
    await desk.undo()
    assert desk.tree() == before and b"UNCOPIED" not in desk.stored()


@pytest.mark.parametrize("command", ["rm .gitignore", "mv data moved", "mv .e* moved", "mv x.log moved"])
async def test_files_that_had_no_copy_are_never_removed_as_new(desk, command):
    desk.write(".gitignore", "data/\n*.log")
    for name in ("data/results", ".env", "x.log"):
        desk.write(name, "precious")
    await desk.run(f"{command}; echo > a")
    await desk.undo(overwrite=True)
    assert [content for _, content in desk.tree().values()].count(b"precious") == 3


async def test_a_file_stays_covered_when_the_agent_has_it_ignored(desk):
    desk.write("src/a")
    before = desk.tree()
    await desk.run("echo src > .gitignore; echo junk > src/a")
    await desk.undo()
    assert desk.tree() == before


async def test_nothing_is_read_or_written_through_a_link(desk, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/a").write_text("OUTSIDE")
    desk.write("one/a"), desk.write("two/a")
    await desk.run("rm -r one; ln -s ../outside one; echo x > two/a")
    shutil.rmtree(desk.root / "two")
    (desk.root / "two").symlink_to(tmp_path / "outside")
    outcome = await desk.undo(overwrite=True)

    assert desk.read("one/a") == "original" and "link" in outcome.left["two/a"]
    assert (tmp_path / "outside/a").read_text() == "OUTSIDE" and b"OUTSIDE" not in desk.stored()


@pytest.mark.parametrize("top", [".", "nested"])
async def test_files_that_git_tracks_come_back_though_they_are_ignored(desk, top):
    desk.write(f"{top}/.gitignore", "*.log\nbuild/\n")
    tracked = ["kept.log", "build/deep/config é.js"]
    for name in tracked:
        desk.write(f"{top}/{name}", "tracked")
    desk.write(f"{top}/build/deep/other", "UNCOPIED")
    subprocess.run(["git", "init", "-q"], cwd=desk.root / top, check=True)
    subprocess.run(["git", "add", "-f", *tracked], cwd=desk.root / top, check=True)
    await desk.run(f"cd {top}; sed -i s/tracked/changed/ kept.l*; rm build/deep/*")
    await desk.undo()
    assert [(desk.root / top / name).read_text() for name in tracked] == ["tracked", "tracked"]
    assert not (desk.root / top / "build/deep/other").exists()


async def test_repositories_are_left_alone_and_git_is_not_needed(desk, monkeypatch):
    desk.write(".gitignore", "*.txt"), desk.write("nested/a.txt")
    for folder in (desk.root, desk.root / "nested"):
        subprocess.run(["git", "init", "-q", folder], check=True)
    before = desk.tree()

    def change() -> str:
        """Change a file."""
        desk.write("nested/a.txt", "changed")
        return "Done."

    monkeypatch.setattr(subprocess.Popen, "__init__", None)  # so no program can be run
    agent = Agent(ScriptedModel([call("change"), "Done."]), tools=[change], plugins=[desk.plugin], folder=desk.root)
    desk.agent = agent
    await agent.run("Go.", session_id="s")
    assert (await desk.undo()).restored == ("nested/a.txt",)
    assert desk.tree() == before and b"[core]" not in desk.stored()


async def test_a_journal_and_a_store_in_the_workspace_are_left_alone(desk):
    desk.use(Sqlite(path=desk.root / "runs"), path=desk.root / "snapshots")
    await desk.run("echo > a", "echo > b")
    outcome = await desk.undo(overwrite=True)
    assert (outcome.removed, outcome.restored, outcome.left) == (("a", "b"), (), {})


async def test_a_run_that_only_reads_takes_no_snapshot(desk, tmp_path):
    desk.use(tools=[tool(lambda: "x", name="look", description="Look.", effects=("read",))], path=tmp_path / "store")
    await desk.run(call("list_files"), call("look"))
    assert await desk.history().plan_undo() is None and not (tmp_path / "store").exists()


@pytest.mark.slow
async def test_a_sandboxed_command_is_undone(desk, monkeypatch):
    programs.put_on_path(monkeypatch, "bwrap")
    desk.write("a")
    before = desk.tree()
    desk.use(Sandbox())
    await desk.run("echo x > a; echo y > b")
    outcome = await desk.undo()
    assert (outcome.restored, outcome.removed, desk.tree()) == (("a",), ("b",), before)


@pytest.mark.parametrize(
    "content",
    ["*.log\r\n".encode("utf-8-sig"), "*.log\r\n".encode("utf-16"), "# café\n*.log".encode("latin-1"), b"[\\q]\n*.log"],
)
async def test_an_ignore_file_is_read_however_it_was_saved(desk, content):
    desk.write(".gitignore", content), desk.write("a.log", "UNCOPIED")
    await desk.run("echo > a")
    assert (await desk.undo()).removed == ("a",) and b"UNCOPIED" not in desk.stored()


async def test_a_diff_masks_the_keys_beside_a_change(desk):
    key = "ghp_" + "a1B2c3D4e5" * 4
    desk.write("config.py", f"KEY = '{key}'\n")
    await desk.run("echo 'x = 2' >> config.py")
    shown = await desk.history().diff()
    assert "+x = 2" in shown and key not in shown
