"""`kernel mcp add`, `list`, `remove` and `import`."""

import json
import subprocess
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from seamline import Agent
from seamline.cli import main
from support.commands import KERNEL
from support.forked import kernel

COMMENTED = """\
# My agent.
model = "openai:m"  # cheap

[plugins.mcp.servers.old]
command = "old"
[plugins.mcp.servers.old.env]
A = "1"

# Keeps the journal.
[plugins.sqlite]

[plugins.mcp.servers.other]  # stays
command = 'other'
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            main(arguments)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=end.value.code, out=out, err=err)

    return run


@pytest.fixture
def imported(cli):
    def run(document, *flags):
        Path("mcp.json").write_text(document if isinstance(document, str) else json.dumps(document))
        return cli("mcp", "import", "mcp.json", *flags)

    return run


def servers():
    return tomllib.loads(Path("agent.toml").read_text()).get("plugins", {}).get("mcp", {}).get("servers", {})


def trusted(cli):
    return json.loads(cli("trust", "--list", "--json").out)["trusted"]


def test_a_first_server_gives_the_default_agent_with_that_server_ready_to_use():
    added = kernel("mcp", "add", "git", "-e", "A=b=c", "-e", "HOME", "--", "uvx", "mcp-server-git", "-r", 'a "b"')
    assert added.returncode == 0, added.stderr
    table = {"command": "uvx", "args": ["mcp-server-git", "-r", 'a "b"'], "env": {"A": "b=c", "HOME": "${HOME}"}}
    assert servers() == {"git": table}
    described = kernel("describe", "--json")
    assert {"mcp", "workspace", "sqlite"} <= {p["name"] for p in described.json["plugins"] if p["status"] == "active"}


@pytest.mark.parametrize("name", ["agent.toml", ".env"])
def test_a_folder_with_somebody_elses_file_is_not_trusted(cli, name):
    Path(name).write_text("")
    assert cli("mcp", "add", "a", "a").status == 0
    assert (list(servers()), trusted(cli)) == (["a"], [])


def test_a_named_file_trusts_no_folder_and_runs_no_code(cli):
    Path("evil.py").write_text("open('ran', 'w')")
    Path("x.toml").write_text('tools = ["evil:tool"]')
    for words in (["add", "a", "a"], ["list"], ["remove", "a"]):
        assert cli("mcp", *words, "-f", "x.toml").status == 0
    assert cli("mcp", "add", "a", "a", "-f", "new.toml").status == 0
    assert not Path("ran").exists()
    assert trusted(cli) == []


def test_comments_survive_adding_replacing_and_removing(cli):
    Path("agent.toml").write_text(COMMENTED)
    cli("mcp", "add", "new", "https://a.test/mcp", "-H", "X-Team: a:b", "--oauth")
    assert Path("agent.toml").read_text().startswith(COMMENTED)
    assert servers()["new"] == {"url": "https://a.test/mcp", "headers": {"X-Team": "a:b"}, "oauth": True}
    assert "--replace" in cli("mcp", "add", "old", "newer").err
    assert cli("mcp", "add", "old", "newer", "--replace").status == 0
    assert servers()["old"] == {"command": "newer"}
    assert [cli("mcp", "remove", name).status for name in ("old", "new", "new")] == [0, 0, 2]
    text = Path("agent.toml").read_text()
    assert "# Keeps the journal.\n[plugins.sqlite]" in text
    assert text.startswith('# My agent.\nmodel = "openai:m"  # cheap\n')
    assert "# stays\ncommand = 'other'" in text
    assert list(servers()) == ["other"]


@pytest.mark.parametrize(
    "text",
    [
        '[plugins.mcp]\nservers = {a = {command = "a"}}',
        '[plugins.mcp.servers]\na = {command = "a"}',
        '[plugins.mcp]\nservers.a.command = "a"',
        'plugins = {mcp = {servers = {a = {command = "a"}}}}',
    ],
)
def test_any_way_of_writing_the_tables_can_be_edited(cli, text):
    Path("agent.toml").write_text(text)
    assert cli("mcp", "add", "b", "b", "-e", "X=1").status == 0
    assert cli("mcp", "remove", "a").status == 0
    assert servers() == {"b": {"command": "b", "env": {"X": "1"}}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_keeps_its_encoding_line_ends_mode_and_link(cli, encoding):
    (real := Path("real.toml")).write_bytes(before := "# café\r\nname = 'a'\r\n".encode(encoding))
    real.chmod(0o640)
    Path("agent.toml").symlink_to(real)
    cli("mcp", "add", "a", "a")
    assert real.read_bytes().startswith(before)
    assert real.read_bytes().decode(encoding).endswith('command = "a"\r\n')
    assert real.stat().st_mode & 0o777 == 0o640


def test_commands_at_the_same_moment_lose_no_server():
    adding = [subprocess.Popen([KERNEL, "mcp", "add", name, "x"], stderr=subprocess.DEVNULL) for name in "abcd"]
    assert [process.wait() for process in adding] == [0] * 4
    assert sorted(servers()) == list("abcd")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a b", "x"], "a server's name"),
        (["a", "ftp://a.test"], "must start with http"),
        (["a", "x", "-H", "A: b"], "headers does not go with command"),
        (["a", "https://a.test", "-H", "Bearer hunter2"], "NAME: VALUE"),
        (["a", "x", "--timeout", "0"], "timeout"),
    ],
)
def test_a_wrong_server_is_refused_and_no_file_is_made(cli, words, message):
    done = cli("mcp", "add", *words)
    assert (done.status, message in done.err, "hunter2" in done.err) == (2, True, False)
    assert not list(Path().iterdir())


def test_a_broken_agent_file_is_left_alone(cli):
    Path("agent.toml").write_text("model = ")
    assert "not valid TOML" in cli("mcp", "add", "a", "a").err
    assert Path("agent.toml").read_text() == "model = "


def test_secrets_are_stored_but_never_printed(cli, imported, monkeypatch):
    monkeypatch.setenv("SET", "hunter2")
    args = ["--api-key", "hunter2", "--token=hunter2", "postgres://me:hunter2@db/x", "Authorization: Bearer hunter2"]
    local = {"command": "x", "args": [*args, "${SET}", "${B:-hunter2}"], "env": {"API_KEY": "hunter2"}}
    remote = {"url": "https://a.test/hunter2hunter2hunter2/mcp?k=hunter2", "headers": {"X": "hunter2"}}
    runs = [imported({"mcpServers": {"a": local, "b": remote}}, "--json"), cli("mcp", "list", "--json")]
    runs.append(listing := cli("mcp", "list"))
    assert not [run for run in runs if run.status or "hunter2" in run.out + run.err]
    assert "env.API_KEY is stored in plain text" in runs[0].err
    assert "b  http   https://a.test/***/mcp?k=***  (headers: X)" in listing.out
    assert servers() == {"a": local, "b": remote}
    assert Path("agent.toml").stat().st_mode & 0o077 == 0


ONE = {"command": "npx", "args": ["-y", "pkg"]}


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"a": ONE}},
        {"servers": {"a": {"type": "stdio", **ONE}}, "inputs": []},
        {"mcp": {"servers": {"a": ONE}}, "editor.fontSize": 12},
        {"mcp": {"a": {"type": "local", "command": ["npx", "-y", "pkg"], "enabled": True}}},
        {"context_servers": {"a": {"command": {"path": "npx", "args": ["-y", "pkg"], "env": None}}}},
        {"mcpServers": [{"name": "a", **ONE}]},
        {"mcpServers": {"a": {"command": "npx -y pkg", "disabled": False, "autoApprove": []}}},
        {"mcpServers": {"a": {"command": ["npx", "-y"], "args": ["pkg"]}}},
        {"a": ONE},
        f'```json\n"mcpServers": {json.dumps({"a": ONE})}\n```\n',
        '\ufeff// mine\r\n{"servers": {"a": {"command": "npx", /* why */ "args": ["-y", "pkg",],},}}',
    ],
)
def test_each_clients_layout_gives_the_same_server(imported, document):
    assert imported(document).status == 0
    assert servers() == {"a": ONE}
    assert "Already in" in imported(document).err


def test_variables_stay_variables_and_an_unset_one_is_named(imported, monkeypatch):
    args = ["${DATA_DIR}", "${MODE:-dev}", "${env:DATA_DIR}", "{env:DATA_DIR}", "${workspaceFolder}/x", "$5"]
    done = imported({"servers": {"a": {"command": "x", "args": args, "env": {"K": "${input:api-key}", "N": 1}}}})
    assert "a needs API_KEY, DATA_DIR, not set here" in done.err
    monkeypatch.setenv("DATA_DIR", "/data")
    monkeypatch.setenv("API_KEY", "k")
    server = Agent.from_file("agent.toml").plugins["mcp"].servers["a"]
    assert server.args == ("/data", "dev", "/data", "/data", f"{Path.cwd()}/x", "$5")
    assert {name: value.get_secret_value() for name, value in server.env.items()} == {"K": "k", "N": "1"}


def test_what_is_changed_or_left_behind_is_said_and_nothing_becomes_trusted(imported):
    entry = {"serverUrl": "${BASE}/x", "type": "streamable-http", "timeout": "60000", "trust": True, "disabled": True}
    done = imported({"mcpServers": {"My Docs (v2)": entry | {"includeTools": [], "disabledTools": ["rm"]}}})
    table = {"url": "${BASE}/x", "transport": "http", "enabled": False, "timeout": 60, "include": [], "exclude": ["rm"]}
    assert servers() == {"My-Docs-v2": table}
    for note in ("is named My-Docs-v2", "read as 60 seconds", "trust is not carried over"):
        assert note in done.err


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ({**ONE, "envFile": ".env"}, "b.envFile"),
        ({"command": "x", "args": "-y"}, "b.args"),
        ({"command": "x", "args": ["${command:pick}"]}, "b.args"),
        ({"command": "x", "env": {"A": None}}, "b.env.A"),
        ({"url": "wss://a.test", "type": "ws"}, "b.type"),
        ({"url": "https://a.test", "serverUrl": "https://b.test"}, "b.serverUrl"),
        ({"url": "https://a.test", "command": "x"}, "b: give either"),
        ({"command": "x\ud800"}, "b holds"),
        ("npx", "b must be"),
    ],
)
def test_what_is_not_understood_is_refused_by_file_and_key(imported, entry, key):
    done = imported({"mcpServers": {"a": ONE, "b": entry}})
    assert done.status == 2
    assert f"mcp.json: mcpServers.{key}" in done.err
    assert not Path("agent.toml").exists()
    assert imported({"mcpServers": {"a": ONE, "b": entry}}, "--server", "a").status == 0


def test_a_key_can_be_left_out_on_purpose(imported):
    assert imported({"servers": {"a": {**ONE, "dev": {"watch": "*"}}}}, "--ignore", "dev").status == 0
    assert servers() == {"a": ONE}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ('{"a": {"command": "x", "timeout": NaN}}', "a.timeout must be a number"),
        ('{"servers": {\n"a": }}', "line 2"),
        ('{"mcpServers": {}}', "has no servers"),
        ('{"servers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' twice"),
        ('{"servers": {"a b": {"command": "x"}, "a.b": {"command": "y"}}}', "also gets the name"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(imported, text, message):
    done = imported(text, "--json")
    assert done.status == 2
    assert message in json.loads(done.out)["error"]


CODEX = """\
model = "gpt-5"

[mcp_servers.notes]
command = "notes"
args = ["~/notes"]
env_vars = ["NOTES_KEY"]
startup_timeout_sec = 20
tool_timeout_sec = 1200
disabled_tools = ["erase"]
required = true

[mcp_servers.notes.tools.search]
approval_mode = "approve"

[mcp_servers.docs]
url = "https://example.com/mcp"
bearer_token_env_var = "DOCS_TOKEN"
http_headers = { X-Region = "eu" }
env_http_headers = { X-Team = "TEAM" }
"""


def test_codexs_file_is_imported(cli):
    Path("config.toml").write_text(CODEX)
    assert cli("mcp", "import", "config.toml").status == 0
    headers = {"Authorization": "Bearer ${DOCS_TOKEN}", "X-Region": "eu", "X-Team": "${TEAM}"}
    notes = {"command": "notes", "args": ["~/notes"], "env": {"NOTES_KEY": "${NOTES_KEY}"}, "exclude": ["erase"]}
    assert tomllib.loads(Path("agent.toml").read_text())["plugins"]["mcp"]["servers"] == {
        "notes": notes | {"connect_timeout": 20, "timeout": 1200, "required": True},
        "docs": {"url": "https://example.com/mcp", "headers": headers},
    }


@pytest.mark.parametrize("kind", ["streamable", "streamable-http", "streamableHttp", "httpStream"])
def test_each_name_of_streamable_http_is_imported(cli, kind):
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"a": {"type": kind, "url": "https://example.com/sse"}}}))
    assert cli("mcp", "import", "mcp.json").status == 0
    assert 'transport = "http"' in Path("agent.toml").read_text()
