"""Each command, through the chat that reads lines."""

import io
import json
import re
import signal
import subprocess
import sys
from importlib.metadata import requires

import anyio
import pytest

from seamline import Agent
from seamline.cli import main
from seamline_sessions import Sessions
from seamline_sqlite import SqliteJournal
from support.chat_screen import write_agent
from support.commands import KERNEL, wait_for
from support.forked import kernel

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture
def chat(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def converse(*lines, flags=(), plugins="[plugins.sqlite]", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
        with pytest.raises(SystemExit) as left:
            main(["chat", "-f", str(write_agent(tmp_path, plugins)), *flags])
        output = capsys.readouterr()
        assert left.value.code == status, output.err
        if (log := tmp_path / "requests").exists():
            converse.requests = [json.loads(line) for line in log.read_text().splitlines()]
            converse.seen = [message[0] for message in converse.requests[-1]["messages"]]
        return output

    yield converse
    sys.modules.pop("puppet", None)


def test_lines_are_messages_and_only_answers_reach_standard_output(chat):
    out, err = chat("hi", "", "/etc/hosts is odd", "//new", "/greet you", "/exit", "never")
    assert out.splitlines() == ["Heard: hi", "Heard: /etc/hosts is odd", "Heard: /new", "Heard: hello you"]
    assert "Reading a message or command from each line" in err


def test_a_piped_line_never_answers_and_the_paused_run_can_be_cancelled(chat, tmp_path):
    out, err = chat('call refund {"order": "A"}', "y", flags=["--session", "s", "--json"], status=3)
    assert json.loads(out)["questions"][0]["tool"] == "refund" and "kernel approve" in err
    assert "is cancelled" in chat("/cancel", "hi", flags=["--session", "s"]).err
    assert not (tmp_path / "refunds").exists()


def test_help_lists_every_command(chat):
    names = "help model provider mode new sessions session resume fork rewind inspect why describe reload"
    listed = re.findall(r"^/(\w+)", chat("/help").err, re.M)
    assert {*names.split(), "image", "cancel", "greet"} <= set(listed)


@pytest.mark.parametrize("plugins", ["[plugins.sqlite]", ""])
def test_changing_the_model_keeps_the_conversation(chat, plugins):
    chat("hi", "/model two", "again", "/provider other big:7b", "more", plugins=plugins)
    assert [request["model"] for request in chat.requests] == ["puppet:one", "puppet:two", "other:big:7b"]
    assert chat.seen[0] == "hi"


def test_moving_between_sessions(chat):
    chat("one", "two", "/rewind", "three", flags=["--session", "first"])
    assert chat.seen == ["one", "Heard: one", "three"]
    err = chat("/session first", "/fork Copy", "four", "/sessions", "/session").err
    assert chat.seen[::2] == ["one", "two", "four"] and re.search(r"\* \w+ .* completed +Copy", err)
    chat("/resume", "five")
    assert chat.seen[::2] == ["one", "two", "four", "five"]
    err = chat("/new", "six", "/sessions five", flags=["--continue"]).err
    assert chat.seen == ["six"] and "Copy" in err


def test_resume_lifts_the_turn_limit(chat, tmp_path):
    flags, plugins = ["--session", "s", "--profile", "short"], "[plugins.sqlite]\n[profiles.short]\nmax_turns = 1"
    assert "/resume continues" in chat("call shout", flags=flags, plugins=plugins, status=4).err
    assert "Result:" in chat("/resume", flags=flags, plugins=plugins).out


def test_inspect_why_and_describe(chat):
    err = chat("call shout", "/inspect", "/why", "/why shout", "/describe").err
    assert re.search(r"Run \w+: completed · 20 in", err) and re.search(r"journal +sqlite", err)
    assert re.search(r"refund +agent +~\d+ tokens", err) and "\x1b" not in err


def test_an_image_goes_with_one_message(chat, tmp_path):
    (tmp_path / "a b.png").write_bytes(PNG)
    chat("/image 'a b.png'", "look", "again")
    assert [m[1:] for m in chat.requests[-1]["messages"][::2]] == [["text", "image"], ["text"]]


def test_skills(chat, tmp_path):
    (folder := tmp_path / "skills/brew").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: brew\ndescription: Make tea.\n---\nBoil the water.")
    plugins = '[plugins.skills]\npaths = ["skills"]'
    assert "brew: Make tea." in chat("/skills", "/skill brew for two", plugins=plugins).err
    assert "for two" in chat.seen[0] and "Boil the water." in chat.seen[0]
    assert "Did you mean 'brew'?" in chat("/skill bre", plugins=plugins, status=2).err


def test_compact_shortens_what_the_model_sees_at_once(chat):
    plugins = "[plugins.sqlite]\n[plugins.budget]\nmax_tokens = 1000000\n[plugins.compaction]"
    talk = [f"topic{n} " + "word " * 100 for n in range(8)]
    err = chat("hi", "/compact", *talk, "/compact", "/session", "next", "/why", plugins=plugins).err
    assert "too little to shorten" in err and "Shortened the conversation" in err and "100 in" in err
    seen = "\n".join(chat.seen)
    assert "A SUMMARY" in seen and "topic7" in seen and "topic2" not in seen and "/compact" not in seen


def test_after_a_handoff_commands_work_on_the_holders_session(chat):
    plugins = "[plugins.sqlite]\n[plugins.compaction]\n[plugins.subagents.handoffs.billing]\nplugins.todo = {}"
    talk = [f"topic{n} " + "word " * 100 for n in range(8)]
    output = chat("call transfer_to_billing {}", *talk, "/compact", "/todo", "next", plugins=plugins)
    assert "Shortened the conversation" in output.err and "Todo: there is nothing to show" in output.err
    seen = "\n".join(chat.seen)
    assert "A SUMMARY" in seen and "topic2" not in seen


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("/compact", 2, "needs that plugin in the agent"),
        ("/cancel 1", 2, "no job '1'"),
        ("/mode plan", 2, "-p permissions"),
        ("/modle", 2, "Did you mean '/mode"),
        ("/model nowhere:x", 2, "nowhere"),
        ("/fork", 2, "is empty"),
        ("/rewind x", 2, "takes a number"),
        ("/why", 2, "no run yet"),
        ("/new thing", 2, "takes no argument"),
        ("/resume nothing", 2, "no run or session"),
        ("/image bot.toml", 2, "not a PNG"),
        ("/image gone.png", 2, "There is no file"),
        ("/boom", 1, "ZeroDivisionError"),
        ("fail", 1, "The server is down."),
    ],
)
def test_what_cannot_be_done_says_why(chat, line, status, message):
    out, err = chat(line, "later", status=status)
    assert message in err and not out


def test_a_session_with_a_compaction_and_a_command_hooks_denial_replays_the_same(chat, capsys):
    plugins = '[plugins.sqlite]\n[plugins.compaction]\n[[plugins.audit.hooks]]\non = "before_tool"\ncommand = "false"'
    out, err = chat("a " * 2000, "b " * 2000, "call shout", "/compact", "after", plugins=plugins)
    assert "Denied by audit" in out and "Shortened" in err
    with pytest.raises(SystemExit) as left:
        main(["replay", "--all", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert (left.value.code, summary["replayed"]) == (0, 4), summary
    assert any("audit does not judge shout" in note for run in summary["runs"] for note in run["notes"])


def test_compact_works_for_an_agent_with_a_typed_output(chat, tmp_path):
    plugins = '[plugins.sqlite]\n[plugins.compaction]\n[profiles.typed]\noutput_type = "builtins:int"'
    chat("a " * 2000, "b " * 2000, "c", flags=["--session", "s"], plugins=plugins)
    assert "Shortened" in chat("/compact", flags=["--session", "s", "--profile", "typed"], plugins=plugins).err


def test_subclasses_under_other_names_have_their_panels(chat, tmp_path):
    (tmp_path / "heirs.py").write_text(
        "import seamline_memory, seamline_todo\n"
        "class Chores(seamline_todo.Todo): pass\n"
        "class Diary(seamline_memory.Memory): pass\n"
    )
    lines = ['call todo_write {"todos": ["Dig"]}', 'call remember {"fact": "Tea is at four"}', "/todo", "/memory"]
    err = chat(*lines, plugins='[plugins."heirs:Chores"]\n[plugins."heirs:Diary"]').err
    assert err.count("[ ] Dig") == 2 and "todo_write" not in err and "1  Tea is at four" in err


@pytest.mark.parametrize("journal", ["[plugins.sqlite]", ""])
def test_a_command_reconfigures_the_agent_and_keeps_the_session(chat, tmp_path, journal):
    (tmp_path / "switch.py").write_text(
        "from seamline import Plugin, hookimpl\n"
        "class Switch(Plugin):\n"
        "    words: list[str] = []\n"
        "    @hookimpl(optional=True)\n"
        "    def chat_commands(self):\n"
        "        options = {'switch:Switch': {'words': ['é', '1.10']}}\n"
        "        return {\n"
        "            'deep': lambda chat, text: chat.reconfigure(profile='deep', options=options),\n"
        "            'words': lambda chat, text: ' '.join([*self.words, *chat.agent.instructions]),\n"
        "        }\n"
    )
    plugins = f'{journal}\n[plugins."switch:Switch"]\n[profiles.deep]\nmodel = "other:deep"\ninstructions = "Think."'
    err = chat("hi", "/model two", "/deep", "/words", "again", plugins=plugins).err
    sys.modules.pop("switch")
    assert "é 1.10 Think." in err and chat.requests[-1]["model"] == "other:deep" and chat.seen[0] == "hi"


def test_a_childs_todo_list_is_shown_as_its_own(chat):
    plugins = '[plugins.todo]\n[plugins.subagents.agents.clerk]\ndescription = "A clerk."\nplugins = {todo = {}}'
    task = json.dumps({"task": 'call todo_write {"todos": ["Dig"]}'})
    err = chat(f"call clerk {task}", "/todo", plugins=plugins).err
    assert "clerk >\n  [ ] Dig" in err and "Todo: there is nothing to show." in err


def test_the_chat_depends_on_no_plugin_that_it_shows():
    needed = {re.match(r"seamline-(\w+)", line)[1] for line in requires("seamline-chat") if "seamline-" in line}
    assert needed == {"audit", "frontend", "kernel", "sessions"}


def test_a_reply_that_is_sent_back_stays_out_of_standard_output(chat, tmp_path):
    (tmp_path / "picky.py").write_text(
        "from seamline import Continue, Plugin, hookimpl\n"
        "class Picky(Plugin):\n"
        "    @hookimpl\n"
        "    def turn_end(self, run):\n"
        "        return Continue('again') if run.turns == 1 else None\n"
    )
    out = chat("draft", plugins='[plugins."picky:Picky"]').out
    assert "again" in out and "draft" not in out


def test_the_start_of_a_chosen_id_enters_no_session(chat):
    chat("hi", flags=["--session", "customer-12"])
    for command in ("/session", "/resume"):
        assert "There is no" in chat(f"{command} customer-1", "private", status=2).err


def test_a_rewind_tells_the_user_and_the_model_what_was_done(chat):
    line = 'call write_file {"path": "a.txt", "content": "a"}'
    err = chat(line, "/rewind", "again", plugins='[plugins.workspace]\nmode = "coding"').err
    assert "not undone:\n  write_file" in err and "- write_file" in chat.seen[0]


def test_a_cancel_is_logged_by_the_runs_own_agent(chat, tmp_path):
    flags = ["--session", "s", "-p", "audit", "--set", "audit.log=log.jsonl"]
    chat('call refund {"order": "A"}', flags=flags, status=3)
    chat("/cancel", flags=flags[:2])
    assert "cancelled" in (tmp_path / "log.jsonl").read_text().splitlines()[-1]


def test_a_message_reads_only_what_is_new(chat, monkeypatch):
    read, counts = SqliteJournal.read, []

    async def counting(self, *arguments):
        entries = await read(self, *arguments)
        counts.append(len(entries))
        return entries

    monkeypatch.setattr(SqliteJournal, "read", counting)
    chat(*["hi"] * 10)
    assert max(counts) <= 1


def test_no_cost_is_shown_once_a_request_has_no_price(chat):
    plugins = '[plugins.sqlite]\n[plugins.budget.prices]\n"puppet:*" = {input = 100, output = 200}'
    lines = ["hi", "/session", "/model other:x", "hi", "/session", "/session s", "/session"]
    err = chat(*lines, flags=["--session", "s"], plugins=plugins).err
    assert ["$" in line for line in err.splitlines() if line.startswith("Session s ·")] == [True, False, False]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, "cancelled"), (signal.SIGTERM, "stopped")])
def test_ctrl_c_is_final_and_a_shutdown_is_not(tmp_path, number, status):
    command = [KERNEL, "chat", "-f", write_agent(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.stdin.write(b'call hold {"until": "never"}\n')
            process.stdin.flush()
            wait_for((tmp_path / "requests").exists)
            process.send_signal(number)
            process.wait(60)
        finally:
            process.kill()
    assert kernel("runs", "list", "--json", cwd=tmp_path).json["runs"][0]["status"] == status


def test_a_signal_ends_a_chat_that_is_waiting_for_a_line(tmp_path):
    command = [KERNEL, "chat", "-f", write_agent(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdin.write(b"/reasoning\n")
            process.stdin.flush()
            next(line for line in process.stderr if b"Reasoning is" in line)
            process.terminate()
            process.wait(20)
        finally:
            process.kill()


def test_a_run_from_another_folder_goes_on_there_with_its_own_agent(chat, tmp_path):
    (there := tmp_path / "there").mkdir()
    agent = write_agent(there, '[plugins.sqlite]\n[plugins.workspace]\nmode = "ask"')
    line = 'call write_file {"path": "a.txt", "content": "a"}'
    assert kernel("run", "-f", agent, "--run-id", "r", line, cwd=there).returncode == 3
    journal = Agent(plugins=["sqlite"])

    async def approve():
        async with Sessions.of(journal) as sessions:
            await sessions.approve("r")

    anyio.run(approve)
    chat("/resume r", plugins='[plugins.sqlite]\n[plugins.workspace]\nmode = "ask"')
    assert [path.parent for path in tmp_path.rglob("a.txt")] == [there]
