import json

import pytest

from seamline import Agent, ConfigError, Message, tool
from seamline.testing import ScriptedModel
from support.commands import Terminal, install, kernel
from support.kit import plugin

FILE = """
preset = "coding"
model = "openai:m"
instructions = "Be brief.\\u001b[2J"
[plugins.budget]
max_tokens = 100
[plugins.compaction]
enabled = false
[profiles.cheap]
model = "ollama:small"
plugins.budget.max_tool_calls = 5
plugins.todo = {}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.toml").write_text(FILE)
    return tmp_path / "a.toml"


def test_it_says_why_each_plugin_is_enabled_and_where_each_option_came_from(file):
    flags = ["--profile", "cheap", "-p", "routing", "--set", "budget.max_seconds=9"]
    description = kernel("describe", "-f", file, *flags, "--json").json
    active = {plugin["name"]: plugin for plugin in description["plugins"] if plugin["status"] == "active"}
    assert (description["model"], "compaction" in active) == ("ollama:small", False)
    assert [active[name]["enabled_by"] for name in ("budget", "todo", "routing", "http", "ollama")] == [
        *["preset default", "profile cheap", "-p", "required by ollama", "serves the model"]
    ]
    sources = active["budget"]["sources"]
    assert [sources[key] for key in ("max_tokens", "max_tool_calls", "max_seconds", "max_usd")] == [
        *["a.toml", "profile cheap", "--set", "default"]
    ]
    assert active["workspace"]["sources"]["mode"] == "preset coding"
    wrappers = next(seam for seam in description["seams"] if seam["name"] == "wrap_model_call")
    assert {"plugin": "retry", "why": "before budget"} in wrappers["order"]


def test_python_gives_the_same_data(file):
    printed = kernel("describe", "-f", file, "--profile", "cheap", "--json").json
    assert printed == {**json.loads(json.dumps(Agent.from_file(file, profile="cheap").describe())), "error": None}
    with pytest.raises(ConfigError, match="Did you mean 'cheap'"):
        Agent.from_file(file, profile="chaep")


def test_the_prompt_is_what_the_model_is_sent():
    def transform(request):
        messages = request.messages + [Message.user("P.S.")]  # noqa: RUF005
        return request.replace(instructions=request.instructions + "!", tools=request.tools[1:], messages=messages)

    notes = plugin("Notes", instructions=lambda run: run.add_message("A note.") or "Mind the notes.")
    tools = [tool(lambda: 1, name="hidden"), tool(lambda n: 1, name="shown")]
    model = ScriptedModel(["ok"])
    agent = Agent(
        model, instructions="Be brief.", tools=tools, plugins=[notes, plugin("Edits", transform_context=transform)]
    )
    parts = agent.describe()["prompt"]
    assert [part["plugin"] for part in parts] == ["agent", "Notes", "Edits", "agent", "user", "Notes", "Edits"]
    agent.run_sync("(the prompt)")
    (request,), texts = model.requests, [part["text"] for part in parts]
    assert request.instructions == f"{texts[0]}\n\n{texts[1]}{texts[2]}"
    assert [spec.schema for spec in request.tools] == [json.loads(texts[3])["schema"]]
    assert [message.text for message in request.messages] == texts[4:]


def test_it_calls_no_model_even_if_a_hook_tries():
    model = ScriptedModel(["ok"])
    agent = Agent(model, plugins=[plugin(transform_context=lambda run: run.call_model("side", "Hello."))])
    assert agent.describe(connect=True)["prompt"][0]["text"] == "describe calls no model"
    assert model.requests == []


def test_the_views(file):
    (other := file.with_name("b.toml")).write_text(FILE.replace("100", "200").replace("enabled = false", ""))
    differences = kernel("describe", "-f", file, "--diff", other).stdout.splitlines()
    assert differences == [
        "plugins.budget.max_tokens was 100 and is now 200",
        "plugins.compaction was added",
        "tools.recall_tool_result was added",
    ]
    drawing = kernel("describe", "-f", file, "--mermaid").stdout
    assert drawing.startswith("flowchart TD") and '["<b>wrap_model_call</b><br>attachments, retry, ' in drawing
    assert "s_transform_input --> s_input_guardrail" in drawing and "s_journal -.- s_on_session" in drawing
    assert "s_transform_call --> s_before_tool_call" in drawing
    assert (
        "--- instructions, from agent, ~4 tokens\nBe brief.\\x1b[2J"
        in kernel("describe", "-f", file, "--prompt").stdout
    )
    plain = kernel("describe", "--preset", "full").stdout
    assert max(map(len, plain.splitlines())) <= 80 and "\x1b" not in plain


@pytest.mark.parametrize("colour", [True, False])
def test_a_terminal_gets_bold_headings_unless_told_otherwise(file, monkeypatch, colour):
    monkeypatch.setenv("NO_COLOR", "" if colour else "1")
    terminal = Terminal("describe", "-f", file)
    assert terminal.finish() == 0
    assert ("\x1b[1m" in terminal.screen, "\x1b[2J" in terminal.screen) == (colour, False)


@pytest.mark.parametrize(
    ("wanted", "status"), [(">=0.0.1,<0.1", "installed"), ("<99,>=98.1", "broken"), ("~=98.1", "broken")]
)
def test_a_plugin_that_needs_a_newer_kernel_is_reported_as_such(tmp_path, monkeypatch, wanted, status):
    source = """
        from seamline import Plugin, hookimpl
        class Old(Plugin):
            @hookimpl
            def before_tool_call(self, call): ...  # as if written before the seam gained `run`
    """
    name = f"acme-{status}-{len(wanted)}"
    install(tmp_path, name, source, plugins={"acme": "Old"})
    with next(tmp_path.glob("*.dist-info/METADATA")).open("a") as metadata:
        metadata.write(f"Requires-Dist: seamline-kernel{wanted}\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = next(plugin for plugin in Agent().describe()["plugins"] if plugin["name"] == "acme")
    assert found["status"] == status
    assert status != "broken" or "needs seamline-kernel 98.1 or later" in found["error"]
