"""The real commands, in real processes, on a SQLite journal."""

import getpass
import json
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from seamline import Agent, home, tool
from seamline.journal import enqueue_run
from seamline.testing import ScriptedModel, call
from support.commands import KERNEL, Terminal, wait_for
from support.forked import kernel

SHOP = """
import json, time
from pathlib import Path
from pydantic import SecretStr
from seamline import Plugin, RunResult, hookimpl, tool
from seamline.testing import ScriptedModel, call

HERE = Path(__file__).parent

@tool(needs_approval=True)
def refund(order: str) -> str:
    with open(HERE / "effects", "a") as file:
        print(order, file=file)
    Path("receipt").touch()
    while (HERE / "hold").exists():
        time.sleep(0.01)
    return f"refunded {order}"

@tool(external=True)
def locate(order: str) -> dict[str, int]: ...

def asking(c):
    if c.endswith("?"):
        return call("ask_human", question=c)
    return call("locate" if c.startswith("@") else "refund", order=c)

def reply(request):
    '''A prompt in JSON lists the calls of each turn. The last reply repeats what came since the prompt.'''
    if request.purpose != "turn":
        return "a summary"
    texts = [m.text for m in request.messages]
    plans = [index for index, text in enumerate(texts) if text.startswith("[[")]
    if not plans:
        return " | ".join(texts)
    since = request.messages[plans[-1] + 1 :]
    for calls in json.loads(texts[plans[-1]])[sum(m.role == "assistant" for m in since) :]:
        return [asking(c) for c in calls]
    return " | ".join(m.text for m in since if m.role != "assistant")

class Workers(Plugin):
    provides = ("workers",)

    async def go_on(self, journal, run_id, *, tenant, by, allow_changed, max_turns):
        return RunResult("completed", run_id, "", _output=f"asked by {by}")

class Echo(Plugin):
    word: str = ""
    key: SecretStr | None = None

    @hookimpl
    def models(self):
        return {"echo": ScriptedModel(reply)}
"""
BARE = 'model = "echo:x"\ntools = ["shop:refund", "shop:locate"]\n[plugins."shop:Echo"]\n[plugins.sessions]\n'
AGENT = BARE + "[plugins.sqlite]\n"
ONE = '[["A1"]]'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "my shop").mkdir()
    (folder / "shop.py").write_text(SHOP)
    (folder / "a.toml").write_text(AGENT)
    (folder / "effects").touch()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(folder)
    return folder


def effects(project):
    return (project / "effects").read_text().split()


def start(prompt=ONE, *flags, status=3):
    done = kernel("run", "-f", "a.toml", "--run-id", "run-1", "--session", "talk", *flags, prompt)
    assert done.returncode == status, done.stderr
    return done


def printed(done, lead="To continue"):
    lines = [line for line in done.stderr.splitlines() if line.startswith(f"{lead}: kernel ")]
    return [shlex.split(line.partition(": kernel ")[2]) for line in lines]


def paused_in_python(**options):
    @tool(needs_approval=True)
    def refund() -> str:
        return "refunded"

    agent = Agent(ScriptedModel([call("refund"), "done"]), tools=[refund], plugins=["sqlite"])
    return agent, agent.run_sync("Refund it.", run_id="run-1", session_id="talk", **options)


def test_approving_needs_no_flags_and_repeating_it_is_harmless(project):
    start()
    done = kernel("approve", "run-1", cwd="../elsewhere")
    assert (done.returncode, done.stdout) == (0, "refunded A1\n"), done.stderr
    assert 'order = "A1"' in done.stderr
    again = kernel("approve", "run-1", "--json")
    assert (again.returncode, again.json["output"]) == (0, "refunded A1")
    conflict = kernel("deny", "run-1", "--json")
    assert conflict.returncode == 2
    assert f"already approved by {getpass.getuser()}" in conflict.json["error"]
    assert effects(project) == ["A1"]


@pytest.mark.parametrize(
    "flags",
    [
        ("-f", "bare.toml", "-p", "sqlite", "-m", "echo:other", "--tenant", "a b", "--run-id=-dash"),
        ("-f", "bare.toml", "--set", "sqlite.path=my journal.db", "--set", "Echo.word=hi"),
        ("-p", "sqlite", "--set", "sqlite.path=j.db", "-p", "shop:Echo", "-p", "sessions", "-m", "echo:x"),
    ],
    ids=["tenant", "relative journal", "no file"],
)
def test_the_printed_command_works_from_another_folder(project, flags):
    (project / "bare.toml").write_text(BARE)
    (command,) = printed(kernel("run", *flags, '[["Which?"]]'))
    done = kernel(*command, cwd="../elsewhere")
    assert (done.returncode, done.stdout) == (0, "TEXT\n"), done.stderr


def test_a_secret_is_never_printed_and_is_asked_for_again():
    done = start(ONE, "--set", "Echo.key=hunter2")
    assert "hunter2" not in done.stderr
    assert "give --set again for: Echo.key" in done.stderr
    assert kernel(*printed(done)[0], "--set", "Echo.key=rotated").stdout == "refunded A1\n"


def test_repeating_the_printed_command_never_approves_a_later_question(project):
    (command,) = printed(start('[["A1"], ["B2"]]'))
    assert [kernel(*command).returncode for _ in range(2)] == [3, 3]
    assert effects(project) == ["A1"]


def test_one_of_several_questions_must_be_named_and_a_denial_carries_its_reason(project):
    first, second = (command[3] for command in printed(start('[["A1", "B2"]]')))
    vague = kernel("approve", "run-1")
    assert vague.returncode == 2
    assert all(text in vague.stderr for text in (first, second, '"A1"', '"B2"', "--question"))
    assert kernel("approve", "run-1", "--question", first[:8]).returncode == 3
    done = kernel("deny", "run-1", "too", "large", "--by", "finance")
    assert done.stdout == "refunded A1 | Denied by finance: too large\n"
    assert effects(project) == ["A1"]


def test_a_changed_policy_shows_the_difference_and_stores_no_answer(project):
    start()
    (project / "a.toml").write_text('instructions = "New."\n' + AGENT)
    refused = kernel("deny", "run-1")
    assert refused.returncode == 2
    assert all(text in refused.stderr for text in ("New.", "--allow-changed"))
    assert kernel("approve", "run-1", "--allow-changed").stdout == "refunded A1\n"


def test_a_run_stopped_by_its_limit_goes_on_with_a_higher_one():
    (command,) = printed(start(ONE, "--max-turns", "1"))
    (command,) = printed(stopped := kernel(*command))
    assert (stopped.returncode, command[:4]) == (4, ["resume", "run-1", "--max-turns", "2"])
    assert kernel(*command).stdout == "refunded A1\n"


@pytest.mark.parametrize(("options", "why"), [({}, "built in Python"), ({"deps": 1}, "needs deps")])
def test_the_answer_is_stored_for_the_program_that_must_resume(options, why):
    agent, _ = paused_in_python(**options)
    done = kernel("approve", "run-1", "--json")
    assert (done.returncode, done.json["status"], done.json["answer_stored"]) == (3, "paused", True)
    assert all(text in done.stderr for text in ("The answer is stored", why, "agent.resume('run-1'"))
    assert kernel("resume", "run-1").returncode == 2
    assert agent.resume_sync("run-1", **options).output == "done"


def test_the_answer_is_stored_when_the_file_is_gone_and_not_when_its_name_is_mistyped(project):
    (command,) = printed(start())
    assert kernel("deny", "run-1", "-f", "typo.toml").returncode == 2
    (project / "a.toml").rename("away")
    done = kernel(*command)
    assert done.returncode == 3
    assert all(text in done.stderr for text in ("The answer is stored", "a.toml is gone"))
    (project / "away").rename("a.toml")
    assert kernel("resume", "run-1").stdout == "refunded A1\n"


def test_a_file_that_is_no_longer_trusted_is_not_run(project):
    (project / "a.toml").rename("agent.toml")
    kernel("trust")
    kernel("run", "--run-id", "run-1", ONE)
    kernel("trust", "--remove")
    done = kernel("approve", "run-1", cwd="../elsewhere")
    assert (done.returncode, effects(project)) == (3, [])
    assert "no longer trusted" in done.stderr


def test_racing_approvers_all_succeed_and_the_tool_runs_once(project):
    start()
    (project / "hold").touch()
    with ThreadPoolExecutor(4) as pool:
        racers = [pool.submit(kernel, "approve", "run-1", "--json") for _ in range(4)]
        try:
            wait_for(lambda: sum(racer.done() for racer in racers) == 3)
            steered = kernel("steer", "run-1", "Be brief.")
            busy = kernel("sessions", "delete", "talk", "--yes")
        finally:
            (project / "hold").unlink()
    done = [racer.result() for racer in racers]
    assert [one.returncode for one in (*done, steered, busy)] == [0, 0, 0, 0, 0, 1]
    assert sum("stored. Another process is continuing" in one.stderr for one in done) == 3
    assert [one.json["output"] for one in done if one.json["output"]] == ["refunded A1 | Be brief."]
    assert effects(project) == ["A1"]


def test_cancel_ends_a_run_that_another_process_is_executing(project):
    start()
    (project / "hold").touch()
    with subprocess.Popen([KERNEL, "approve", "run-1"], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: effects(project))
            assert kernel("cancel", "run-1").returncode == 0
            assert process.wait(60) == 130
        finally:
            (project / "hold").unlink()


def test_runs_are_listed_and_inspected_within_their_tenant():
    paused_in_python(tenant="acme")
    assert kernel("runs", "list", "--json").json["runs"] == []
    assert "no run" in kernel("approve", "run-1", "--json").json["error"]
    listed = kernel("runs", "list", "--status", "paused", "--tenant", "acme").stdout.splitlines()
    assert listed[1].split()[:2] == ["run-1", "paused"]
    shown = kernel("runs", "inspect", "run", "--tenant", "acme")
    kinds = [line.split()[1] for line in shown.stdout.splitlines()[4:]]
    assert kinds == ["started", "configured", "input", "model", "call", "gate", "asked", "paused"]
    assert printed(shown)[0][-2:] == ["--tenant", "acme"]
    assert kernel("runs", "inspect", "run", "--tenant", "acme", "--json").json["timeline"][-1]["kind"] == "paused"


def test_a_session_is_renamed_found_exported_and_branched(project):
    start("first \x1b[2J words", status=0)
    assert kernel("sessions", "rename", "talk", "Plans", "--json").json["title"] == "Plans"
    assert kernel("sessions", "list").stdout.splitlines()[1].endswith("Plans")
    assert "1. user\n    first \\x1b[2J words" in kernel("sessions", "show", "talk").stdout
    assert [hit["message"] for hit in kernel("sessions", "search", "WORDS", "--json").json["hits"]] == [1, 2]
    assert [kernel("sessions", "export", "talk", "-o", "t.json").returncode for _ in range(2)] == [0, 2]
    assert len(json.loads((project / "t.json").read_text())["messages"]) == 2
    assert kernel("sessions", "fork", "talk", "--keep", "1", "--id", "copy").stdout == "copy\n"
    (command,) = printed(kernel("sessions", "rewind", "talk", "--summarize", "-f", "a.toml"))
    assert kernel(*command).stdout.endswith("A summary of it:\na summary | PROMPT\n")


def test_delete_asks_on_a_terminal_and_needs_yes_elsewhere():
    paused_in_python()
    assert "--yes" in kernel("sessions", "delete", "talk", "--json").json["error"]
    for typed, status in (("\n", 130), ("y\n", 0)):
        terminal = Terminal("sessions", "delete", "talk")
        terminal.expect("[y/N]")
        terminal.type(typed)
        assert terminal.finish() == status
    assert kernel("sessions", "list", "--json").json["sessions"] == []


def test_resume_asks_on_a_terminal():
    start('[["Which colour?"]]')
    terminal = Terminal("resume", "run-1")
    terminal.expect("Answer: ")
    terminal.type("blue\n")
    assert terminal.finish() == 0
    assert kernel("answer", "run-1", "blue").stdout == "blue\n"


def test_help_loads_nothing_heavy():
    script = """if True:
        import sys
        from seamline.cli import main
        for name in ("approve", "runs", "sessions"):
            try:
                main([name, "--help"])
            except SystemExit as end:
                assert end.code == 0
        assert not {"pydantic", "anyio"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_command_that_changes_anything_shortens_only_generated_ids(project):
    start()
    for words in (
        ["approve", "run-"],
        ["cancel", "run-"],
        ["steer", "run-", "Hi"],
        ["sessions", "delete", "tal", "-y"],
    ):
        done = kernel(*words)
        assert (done.returncode, "give its whole id" in done.stderr) == (2, True)
    assert kernel("sessions", "show", "tal").returncode == 0
    generated = kernel("run", "-f", "a.toml", "--run-id", "3f9c0a1b2c3d4e5f", "--json", '[["B2"], ["C3"]]').json
    assert kernel("approve", "3").returncode == 2
    assert kernel("approve", generated["questions"][0]["id"][:6]).returncode == 3
    assert kernel("approve", "3f9c").returncode == 0
    assert effects(project) == ["B2", "C3"]


def test_a_run_goes_on_in_the_folder_where_it_began_or_not_at_all(project):
    (began := project / "began").mkdir()
    kernel("run", "-f", "../a.toml", "--run-id", "run-1", '[["A1"], ["B2"]]', cwd=began)
    (command,) = printed(kernel("approve", "run-1", "-f", "../my shop/a.toml", cwd="../elsewhere"))
    assert [path.parent for path in project.parent.rglob("receipt")] == [began]
    shutil.rmtree(began)
    gone = kernel(*command)
    assert (gone.returncode, "which is gone" in gone.stderr, effects(project)) == (3, True, ["A1"])
    assert kernel("resume", "run-1", "--allow-changed").returncode == 0
    assert (project / "receipt").exists()


def test_an_accepted_change_lasts_for_the_run():
    start()
    (command,) = printed(kernel("resume", "run-1", "--set", "Echo.word=new", "--allow-changed"))
    assert kernel(*command).stdout == "refunded A1\n"


def test_a_killed_run_is_listed_as_interrupted(project):
    start()
    (project / "hold").touch()
    with subprocess.Popen([KERNEL, "approve", "run-1"], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: effects(project))
            assert kernel("runs", "list", "--json").json["runs"][0]["status"] == "running"
        finally:
            process.kill()
    assert kernel("runs", "list", "--status", "interrupted").stdout.split()[6:8] == ["run-1", "interrupted"]
    assert kernel("runs", "inspect", "run-1", "--json").json["status"] == "interrupted"
    assert printed(kernel("runs", "inspect", "run-1"), "The process that was executing it has died. To continue")


def test_cancelling_a_paused_run_is_logged_and_a_rewind_names_what_was_done(project):
    (project / "a.toml").write_text(AGENT + '[plugins.audit]\nlog = "audit.jsonl"\n')
    start('[["A1"], ["B2"]]')
    kernel("approve", "run-1")
    assert kernel("cancel", "run-1", cwd="../elsewhere").returncode == 0
    assert "cancelled" in (project / "audit.jsonl").read_text().splitlines()[-1]
    told = kernel("sessions", "rewind", "talk").stderr
    assert 'refund {"order": "A1"} (done)' in told and "B2" not in told


def test_a_queued_run_is_handed_to_its_executor(project):
    async def enqueue():
        async with Agent(plugins=["sqlite"]) as agent:
            await enqueue_run(await agent.journal(), agent, "Go.", run_id="run-1", executor="workers:queue")

    anyio.run(enqueue)
    missing = kernel("resume", "run-1")
    assert (missing.returncode, "'workers', which is not enabled" in missing.stderr) == (1, True)
    done = kernel("resume", "run-1", "-f", "a.toml", "-p", "shop:Workers", "--set", "Echo.word=new", "--by", "ann")
    assert (done.stdout, "do not change it" in done.stderr) == ("asked by ann\n", True)


def test_an_approver_changes_the_arguments_and_every_account_says_so(project):
    start(ONE, "-p", "audit")
    for bad in ("{order: 1}", "[1]", '{"order": NaN}'):
        assert kernel("approve", "run-1", "--arguments", bad).returncode == 2
    done = kernel("approve", "run-1", "--arguments", '{"order": "B2"}', "--by", "max")
    assert (done.returncode, effects(project)) == (0, ["B2"]), done.stderr
    assert 'max, who approved it, to {"order": "B2"}' in kernel("why", "run-1").stdout
    assert "max, approving, changed the arguments" in kernel("sessions", "show", "talk").stdout
    assert "max, approving, gave refund" in kernel("runs", "inspect", "run-1").stdout
    lines = map(json.loads, (home() / "audit.jsonl").read_text().splitlines())
    assert [(x["by"], x["arguments"]) for x in lines if x["event"] == "call_changed"] == [("max", {"order": "B2"})]


def test_approving_all_answers_only_the_approvals_that_it_showed(project):
    start('[["A1", "A2", "Why?"], ["A3"]]')
    done = kernel("approve", "--all")
    assert (done.returncode, sorted(effects(project))) == (3, ["A1", "A2"]), done.stderr
    assert 'order = "A1"' in done.stderr and 'order = "A2"' in done.stderr
    assert "wants nothing approved" in kernel("approve", "run-1", "--all").stderr
    assert kernel("answer", "run-1", "Because.").returncode == 3
    assert "A3" not in effects(project)


def test_an_external_tool_is_finished_with_its_result():
    start('[["@A1"]]', "-p", "audit")
    assert "--result JSON" in kernel("answer", "run-1", "here").stderr
    assert kernel("answer", "run-1", "--result", '{"x": "far"}').returncode == 3
    done = kernel("answer", "run-1", "--result", "-", stdin='\ufeff{"x": 3}\r\n')
    assert (done.returncode, json.loads(done.stdout)) == (0, {"x": 3}), done.stderr
    why = kernel("why", "run-1").stdout
    assert "with the external result" in why and '{"x": 3}' in why and "far" not in why
    logged = (home() / "audit.jsonl").read_text()
    assert json.dumps('{"x": 3}') in logged and "far" not in logged
