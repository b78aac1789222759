"""The real command on a pseudo-terminal. A start costs a second, so each test is a long conversation."""

import json
import os
import re
import signal
import stat
from pathlib import Path

from seamline import Agent, tool
from seamline.testing import ScriptedModel, call
from support.chat_screen import ChatScreen, write_agent
from support.forked import kernel

REFUND = 'call refund {"order": "%s"}'
ANSWER = """# Plan

Some **bold** text, a <tag>, [bold red]markup[/], \x1b[2J and &#x202e;.

| name | cents |
|---|---|
| tea | 250 |

```python
def double(x):

    return 2 * x
```

1. one

2. two
"""


def requests(folder):
    return [json.loads(line) for line in (folder / "requests").read_text().splitlines()]


def test_streaming_editing_steering_and_cancelling(tmp_path):
    file = write_agent(tmp_path, '[plugins.sqlite]\n[plugins.budget.prices]\n"puppet:*" = {input = 100, output = 200}')
    (tmp_path / "answer.md").write_text(ANSWER)
    with ChatScreen(file) as chat:
        chat.idle()
        chat.run("read answer.md")
        assert r"Some bold text, a <tag>, [bold red]markup[/], \x1b[2J and \u202e." in chat.text
        assert chat.cell("bold text").bold and chat.cell("def double").fg != "default"
        assert re.search(r"tea +250", chat.text) and "2 two" in chat.text and "```" not in chat.text
        assert "puppet:one · 10 in · 5 out · $0.0020" in chat.text

        chat.enter("trickle", "First half")
        assert "the rest" not in chat.text
        chat.enter("\x03", "Cancelled. The session is kept.")
        chat.idle()

        chat.enter('call hold {"until": "go"}', '● hold until="go"')
        chat.enter("/new", "cannot be used during a run")
        chat.enter("change course", "at its next turn")
        (tmp_path / "go").touch()
        chat.expect("Heard: change course")
        assert [m[0] for m in requests(tmp_path)[-1]["messages"]][2:4] == ["trickle", "First **half**"]
        chat.idle()

        assert "pondering" not in chat.text
        chat.enter("/reas\t", "Reasoning is shown")
        chat.run("one\x1b\rtwo\\\rthree \x1b[200~four\rfive\x1b[201~")
        assert requests(tmp_path)[-1]["messages"][-1][0] == "one\ntwo\nthree four\nfive"
        assert "pondering" in chat.text

        chat.type("/mo")
        chat.expect("Show or change what the agent may do")
        chat.type("\x03")
        chat.idle()
        chat.run(" private")
        chat.run("call shout")
        assert r"printed \x1b[2J" in chat.text and r"└ [red]result[/red] \x1b]0;title\x07" in chat.text
        assert b"\x1b[2J" not in chat.raw and b"\x1b]" not in chat.raw
        chat.type("\x04")
        assert chat.finish() == 0 and "To continue: kernel chat --session=" in chat.text

    history = Path(os.environ["SEAMLINE_HOME"], "chat/history-2.jsonl")
    assert stat.S_IMODE(history.stat().st_mode) == 0o600 and "private" not in history.read_text()
    history.write_text(Path(__file__).with_name("history-2.jsonl").read_text())
    history.with_name("history-1.jsonl").write_text(Path(__file__).with_name("history-1.jsonl").read_text())
    with ChatScreen(file, "--continue", rows=12, columns=40) as chat:
        chat.expect("› call shout")
        chat.expect("70 in · 35 out")
        chat.type("\x1b[A")
        chat.expect("› call shout", 2)
        chat.type("\x1b[A")
        chat.expect("lines, é")
        chat.type("\x03")
        (tmp_path / "long.md").write_text("```\n" + "".join(f"row_{n}_{'x' * 20}\n" for n in range(170)) + "```")
        chat.enter("read long.md", "row_169")
        chat.until(lambda: "type to steer" not in chat.text and "row_0_" in chat.text and "run" in chat.text[-120:])
        assert re.findall(r"row_(\d+)", chat.text) == list(map(str, range(170)))


def test_approvals_questions_todo_and_children(tmp_path):
    more = """
[plugins.sqlite]
[plugins.todo]
[plugins.sessions]
[plugins.workspace]
mode = "ask"
[plugins.permissions]
mode = "bypass"
[plugins.subagents]
background = true
[plugins.subagents.agents.clerk]
description = "A clerk."
tools = ["puppet:hold"]
"""
    (tmp_path / "a.txt").write_text("old line\n")
    with ChatScreen(write_agent(tmp_path, more)) as chat:
        chat.idle()
        chat.enter('call edit_file {"path": "a.txt", "old": "old", "new": "new"}', "Approve? [y/n")
        assert (chat.cell("-old line").fg, chat.cell("+new line").fg) == ("red", "green")
        chat.run("y")
        assert (tmp_path / "a.txt").read_text() == "new line\n"

        # A line that was begun before the question is no answer, however late it is sent.
        chat.enter('after now refund {"order": "A"}', "type to steer")
        chat.type("y")
        chat.expect("\n› y\n")
        (tmp_path / "now").touch()
        chat.expect("it is not an answer")
        chat.enter("", "was typed before the question")
        chat.expect("Approve? [y/n]")
        chat.enter("a", "only once")
        chat.run("too much")
        assert re.search("Result: Denied by .*: too much", chat.text) and not (tmp_path / "refunds").exists()

        chat.enter('call ask_human {"question": "Which colour?"}', "Answer:")
        chat.run("blue")
        assert "Result: blue" in chat.text

        chat.run('call todo_write {"todos": ["Dig", {"content": "Plan", "status": "completed"}]}')
        assert "  [ ] Dig\n  [x] Plan" in chat.text

        task = json.dumps({"agent": "clerk", "task": 'call hold {"until": "never"}'})
        chat.enter(f"call job_start {task}", "● clerk > hold")
        chat.enter("/jobs", "clerk  running")
        chat.enter("/job 1", "Job 1 (clerk): running")
        chat.run("/cancel 1")
        chat.enter("/jobs", "clerk  cancelled")

        chat.enter("/mode coding", "workspace is now coding")
        chat.enter("/mode default", "permissions is now default")
        chat.enter('call write_file {"path": "b.txt", "content": "b"}', "Approve? [y/n/a]")
        chat.run("a")
        assert "Approved always by" in chat.text and (tmp_path / "b.txt").read_text() == "b"

        chat.enter(REFUND % "B", "Approve? [")
        chat.run("\x03")
        assert "Cancelled." in chat.text and not (tmp_path / "refunds").exists()


def test_sessions_are_shared_with_other_processes(tmp_path):
    file = write_agent(tmp_path, "[plugins.sqlite]\n[plugins.workspace]")

    def open_run():
        return kernel("runs", "list", "--json", cwd=tmp_path).json["runs"][0]["run_id"]

    assert kernel("run", "-f", file, "-m", "other:x", "--session", "s", REFUND % "A").returncode == 3
    with ChatScreen(file, "--session", "s") as chat:
        chat.expect("Approve? [y/n]")
        chat.run("y")
        assert requests(tmp_path)[-1]["model"] == "other:x"

        chat.enter(REFUND % "B", "Approve? [y/n]")
        with ChatScreen(file, "--session", "s") as second:
            second.expect("Approve? [y/n]")
            chat.type("n")
            chat.expect("Approve? [y/n] n")
            second.enter("y", "The answer is stored.")
        chat.expect("Result: refunded B")
        chat.enter("", "no longer open")

        chat.enter("/model two", "now puppet:two")
        chat.enter("/mode coding", "now coding")
        chat.enter(REFUND % "C", "Approve? [y/n]")
        assert kernel("deny", open_run(), "--by", "remote").returncode == 0
        chat.expect("Result: Denied by remote")
        chat.idle()
        assert "Approve?" not in chat.text

        chat.enter(REFUND % "D", "Approve? [y/n]")
        chat.type("\x04")
        assert chat.finish() == 3 and "kernel approve" in chat.text
    assert kernel("approve", open_run()).returncode == 0
    assert (tmp_path / "refunds").read_text().split() == ["A", "B", "D"]
    assert requests(tmp_path)[-1]["model"] == "puppet:two"

    @tool(needs_approval=True)
    def wipe() -> None:
        """Do something grave."""

    program = Agent(ScriptedModel([call("wipe"), "Done."]), tools=[wipe], plugins=["sqlite"])
    paused = program.run_sync("Wipe.", session_id="python")
    with ChatScreen(file, "--session", "t") as chat:
        chat.idle()
        chat.enter("/session python", "Approve? [y/n]")
        chat.enter("y", "The answer is stored.")
        assert program.resume_sync(paused.run_id).output == "Done."
        chat.enter("/new", "Session ")
        chat.idle()
        chat.type("\x12two")
        chat.expect("› /model two")
        chat.type("\x07")
        chat.until(lambda: "I-search" not in chat.text)
        chat.enter("trickle", "First half")
        chat.process.send_signal(signal.SIGTERM)
        assert chat.finish() == 0 and "Stopped: shutdown" in chat.text


def test_a_line_that_a_guardrail_denied_stays_out_of_the_history(tmp_path):
    (tmp_path / "guard.py").write_text(
        "from seamline import Deny, Plugin, hookimpl\n"
        "class Guard(Plugin):\n"
        "    @hookimpl\n"
        "    def input_guardrail(self, message):\n"
        "        return Deny('No cards.') if '4242' in message.text else None\n"
    )
    with ChatScreen(write_agent(tmp_path, '[plugins."guard:Guard"]')) as chat:
        chat.idle()
        for line in ("hello", "card 4242", "again"):
            chat.run(line)
        chat.enter("/exit", "/exit")
        chat.finish()
    history = Path(os.environ["SEAMLINE_HOME"], "chat/history-2.jsonl")
    assert [json.loads(line)["text"] for line in history.read_text().splitlines()] == ["hello", "again", "/exit"]
