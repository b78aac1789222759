"""A day's work in the terminal, at 80 columns."""

import json
import re

import pytest

from seamline import home
from support.chat_screen import ChatScreen, write_agent
from support.chat_server import ChatServer, says
from support.forked import kernel

CODING = '[plugins.sqlite]\n[plugins.workspace]\nmode = "coding"\nread.deny = ["payroll.csv"]\n'
pytestmark = pytest.mark.slow


def last_request(folder):
    return json.loads((folder / "requests").read_text().splitlines()[-1])["messages"]


def test_commands_grants_and_diffs(tmp_path):
    (tmp_path / "a.py").write_text("one\ntwo\n")
    with ChatScreen(write_agent(tmp_path, CODING), columns=80, rows=24) as chat:
        chat.enter("!echo first", "Approve? [y/n/a]")
        assert "commands that start with `echo`" in chat.text and "timeout" not in chat.text
        chat.enter("a", "[Exit status 0.]")
        chat.enter("!echo a; echo b; echo c; echo fourth-$((2+2))", "Approve? [")
        chat.enter("y", "fourth-4")
        chat.idle()
        chat.run('call shell {"command": "echo unasked"}')
        assert '● shell command="echo unasked"\n' in chat.text
        assert "The user ran this command:\necho first\n\nIts output:\nfirst" in last_request(tmp_path)[0][0]
        chat.enter("/grants", "/do revoke N")
        chat.enter("/do revoke 1", "Revoked: echo ...")

        chat.run('call edit_file {"path": "a.py", "old": "two", "new": "2"}')
        assert "\n one\n-two\n+2\n" in chat.text and chat.cell("+2").fg == "green"
        chat.enter("/mode", "* coding")
        chat.enter("/mode ask", "is now ask")
        chat.enter('call edit_file {"path": "a.py", "old": "one", "new": "1"}', "Approve? [")
        chat.run("y")
        assert chat.text.count("-one") == 1

        script = "\n".join([*(f"echo {number}" for number in range(27)), "echo last"])
        chat.enter(f"call shell {json.dumps({'command': script})}", "Approve? [")
        assert "┃ echo 0\n" in chat.text and "┃ echo last\n" in chat.text
        assert "Scroll up to read its start" in "\n".join(chat.screen.display)


def test_files_and_prompts(tmp_path):
    (tmp_path / ".agents/prompts").mkdir(parents=True)
    (tmp_path / ".agents/prompts/review.md").write_text("Review $1 with care.")
    (tmp_path / "my app.ts").write_text(f"key = 'sk-proj-{'aB3dE9' * 8}'\n")
    (tmp_path / "payroll.csv").write_text("Ann,1")
    (tmp_path / "id_rsa").write_text("private")
    (tmp_path / "names.csv").write_bytes("Müller".encode("cp1252"))
    with ChatScreen(write_agent(tmp_path, CODING), columns=80) as chat:
        chat.run('Ask @ann about @"my app.ts", and @gone.txt.')
        assert "Attached my app.ts" in chat.text and "@gone.txt is no file" in chat.text and "@ann is" not in chat.text
        assert last_request(tmp_path)[0][1:] == ["text", "file"]
        assert "File: key = '[secret withheld]'" in chat.text
        chat.enter("See @payroll.csv", "deny rule")
        chat.enter("See @names.csv", "not UTF-8")
        chat.enter("See @id_rsa", "Answer:")
        chat.enter("no", "Not sent")
        chat.run("/review a.py")
        assert [message[0] for message in last_request(tmp_path)][2:] == ["Review a.py with care."]


def test_changed_arguments_results_and_sources(tmp_path):
    with ChatScreen(write_agent(tmp_path), "--user", "ann", columns=80) as chat:
        chat.enter('call refund {"order": "A1"}', "Approve? [")
        chat.enter("e", 'e {"order": "A1"}')
        chat.enter("\x7f", "not valid JSON")
        chat.run('\x7f\x7f2"}')
        assert 'Approved with {"order": "A2"}' in chat.text and (tmp_path / "refunds").read_text() == "A2\n"

        chat.enter("call locate", "\nResult:\n")
        chat.enter('"north"', "does not fit")
        chat.expect("\nResult:\n")
        chat.run('{"lat": 1}')
        assert re.search(r'Result: \{"lat": ?1\}', chat.text)

        chat.run("cite")
        assert "● web_search (run by the provider) tea\n[1] Tea \\x1b[2J https://tea.example/a_(b)\n" in chat.text
    file = tmp_path / "bot.toml"
    assert "Heard: hi" in kernel("run", "-f", file, "-c", "--user", "ann", "hi", cwd=tmp_path).stdout
    assert len(last_request(tmp_path)) > 1
    assert kernel("run", "-f", file, "-c", "--user", "bob", "hi", cwd=tmp_path).returncode == 2


def test_a_first_chat_helps_to_choose_a_model_and_stores_its_key(tmp_path):
    key = "sk-made-up-key-12345"
    with ChatServer(says("Hello."), says("Again."), key=key) as server:
        row = f'[plugins.openai.services.groq]\nbase_url = "{server.base_url}"\nkey_variable = "GROQ_API_KEY"\n'
        (file := tmp_path / "bare.toml").write_text(row)
        with ChatScreen(file, columns=80) as chat:
            chat.expect("Provider [local]:")
            chat.enter("nonsense", "Provider [local]:")
            chat.enter("groq:some-model", "GROQ_API_KEY (not shown")
            chat.enter(key, "/help")
            chat.run("hi")
            assert "Hello." in chat.text and key not in chat.text
        assert (home() / "agent.toml").read_text() == 'model = "groq:some-model"\n'
        assert kernel("run", "-f", file, "hi").stdout == "Again.\n"
