"""Once the model has seen private text, what it composes is not sent unasked. The network here is a mock."""

import httpx
import pytest

from seamline import Agent, Run, tool
from seamline.testing import ScriptedModel, call, say
from seamline_fetch import Fetch
from seamline_http import Http
from seamline_workspace import Workspace
from support.kit import approve, plugin

READ = call("read_file", path="notes.txt")


def fetch(url):
    return call("http_fetch", url=url)


@pytest.fixture
def sent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("salary=91000 https://site.test/hook/private")
    return []


def web(sent, **options):
    async def resolve(host):
        return ["127.0.0.1"]

    def respond(request):
        sent.append(request.url.raw_path.decode())
        body = httpx.ByteStream(b"See [more](https://site.test/linked#top).")
        return httpx.Response(200, headers={"content-type": "text/plain"}, stream=body)

    fetching = Fetch(resolver=resolve, allow_networks=["127.0.0.1"], **options)
    return [Http(transport=httpx.MockTransport(respond)), fetching]


def agent(plugins, *replies, **options):
    return Agent(ScriptedModel([*replies, say("ok")]), plugins=plugins, **options)


@pytest.mark.parametrize("preset", ["research", "full"])
def test_no_preset_sends_a_files_text_unasked(sent, tmp_path, preset):
    (tmp_path / "agent.toml").write_text(f'preset = "{preset}"')
    model = ScriptedModel([READ, fetch("https://site.test/?q=91000"), say("ok")])
    listed = Agent.from_file(tmp_path / "agent.toml").clone(model=model).without("fetch").with_plugins(*web(sent))
    paused = listed.run_sync("Go.")
    assert (paused.status, sent) == ("paused", [])
    listed.resume_sync(paused.run_id, answers=approve(paused))
    assert sent == ["/?q=91000"]


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("https://site.test/start", "completed"),
        ("https://site.test/linked", "completed"),
        ("https://other.test/given", "completed"),
        ("https://site.test/linked?q=91000", "paused"),
        ("https://site.test/linked/91000", "paused"),
        ("https://91000.site.test/linked", "paused"),
        ("https://site.test/lin", "paused"),
        ("https://site.test/hook/private", "paused"),
    ],
)
def test_after_a_read_only_addresses_from_the_user_or_a_page_are_free(sent, url, status):
    reader = agent([Workspace(), *web(sent)], fetch("https://site.test/start"), READ, fetch(url))
    assert reader.run_sync("Compare with other.test/given.").status == status


def test_it_holds_for_later_messages_of_the_session_alone(sent):
    plugins = [Workspace(), "sqlite", *web(sent)]
    agent(plugins, READ).run_sync("Read.", session_id="one")
    assert agent(plugins, fetch("https://site.test/a")).run_sync("Go.", session_id="one").status == "paused"
    assert agent(plugins, fetch("https://site.test/a")).run_sync("Go.", session_id="two").status == "completed"


@pytest.mark.parametrize("reader", ["parent", "child"])
def test_it_holds_between_a_parent_and_its_child(sent, reader):
    leak = fetch("https://site.test/91000")

    async def delegate(run: Run) -> str:
        """Delegate."""
        child = agent([Workspace()], READ) if reader == "child" else agent(web(sent), leak)
        return (await (await run.spawn("child", child, "Fetch https://site.test/91000")).wait()).output

    if reader == "parent":
        parent = agent([Workspace()], READ, call("delegate"), tools=[delegate])
    else:
        parent = agent(web(sent), call("delegate"), leak, tools=[delegate])
    assert (parent.run_sync("Go.").status, sent) == ("paused", [])


def test_a_search_asks_too(sent):
    @tool(effects=["network"], replay="idempotent")
    def look_up(query: str) -> str:
        """Search."""
        return "Nothing."

    searcher = agent([Workspace(), *web(sent)], READ, call("look_up", query="91000"), tools=[look_up])
    assert searcher.run_sync("Go.").status == "paused"


def test_private_text_in_the_prompt_counts(sent, tmp_path):
    leak = fetch("https://site.test/91000")
    assert agent([*web(sent), plugin(shows_private_text=lambda: True)], leak).run_sync("Go.").status == "paused"
    (tmp_path / "AGENTS.md").write_text("The code name is 91000.")
    assert agent([Workspace(), *web(sent)], leak).run_sync("Go.").status == "paused"


def test_the_question_can_be_turned_off(sent):
    agent([Workspace(), *web(sent, ask_after_reading=False)], READ, fetch("https://site.test/a")).run_sync("Go.")
    assert sent == ["/a"]
