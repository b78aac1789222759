"""After a handoff, commands and panels work on the session of the agent that holds the conversation."""

import pytest

from seamline import Agent, Answer, Deny, Plugin, SeamlineError, hookimpl, tool
from seamline.testing import ScriptedModel, call
from seamline_frontend import Extensions, Handle, as_markdown, rows_of
from seamline_permissions import Permissions
from seamline_sessions import Sessions
from seamline_subagents import Subagents
from support.kit import plugin, texts
from support.web import served

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def model():
    """Calls the tool that a message names, as in "todo_write Pack"."""

    def reply(request):
        if request.purpose != "turn":
            return "A SUMMARY"
        last = request.messages[-1]
        name, _, rest = last.text.partition(" ")
        if name == "todo_write":
            return call(name, todos=[{"content": rest, "status": "pending"}])
        return call(name) if any(offered.name == name for offered in request.tools) else "Noted."

    return ScriptedModel(reply)


class Chat(Handle):
    session_id = "s"

    async def open(self, agent):
        self.agent, self.warnings = agent, []
        self.extensions = await Extensions.collect(agent, self.warnings.append)
        return self

    async def send(self, *messages):
        for text in messages:
            await self.agent.run(text, session_id=self.session_id)

    def show(self, content):
        pass

    async def command(self, line):
        return as_markdown(await self.extensions.run_command(self, line))

    async def pinned(self):
        return [as_markdown(content) for _, content in await self.extensions.pinned(self)]


def desk(billing, *plugins):
    return Agent(model(), name="desk", plugins=[*plugins, Subagents(handoffs={"billing": billing})])


TALK = [f"topic{number} " + "word " * 100 for number in range(8)]


@pytest.mark.parametrize("owner", ["desk", "billing"])
async def test_compact_shortens_what_the_holder_sees_whoever_has_the_plugin(owner):
    holders_model = model()
    billing = Agent(holders_model, plugins=["compaction"] * (owner == "billing"))
    async with desk(billing, *["compaction"] * (owner == "desk")) as agent:
        chat = await Chat().open(agent)
        await chat.send("transfer_to_billing", *TALK)
        async with Sessions.of(agent) as sessions:
            before = [line.message for line in await sessions.transcript("s")]
            assert "Shortened" in await chat.command("/compact")
            assert [line.message for line in await sessions.transcript("s")] == before
            assert (await sessions.usage("s")).requests == len(holders_model.requests) + 1
            fork = await sessions.fork("s")
        for chat.session_id in ("s", fork.session_id):
            await chat.send("Next.")
            seen = "\n".join(texts(holders_model.requests[-1]))
            assert "A SUMMARY" in seen and "topic7" in seen and "topic2" not in seen
        await chat.send("transfer_back", "transfer_to_billing")
    assert not chat.warnings


async def test_the_todo_list_follows_the_conversation_down_a_chain_and_back():
    expert = Agent(model(), plugins=["todo"])
    billing = Agent(model(), plugins=["todo", Subagents(handoffs={"expert": expert})])
    async with desk(billing, "todo") as agent:
        chat = await Chat().open(agent)
        shown = []
        for messages in [
            ["todo_write Greet"],
            ["transfer_to_billing"],
            ["todo_write Refund"],
            ["transfer_to_expert", "todo_write Audit"],
            ["transfer_back"],
            ["transfer_back"],
        ]:
            await chat.send(*messages)
            shown += await chat.pinned() or [""]
            assert shown[-1] in await chat.command("/todo")
    assert [text.rpartition(" ")[2] for text in shown] == ["Greet", "", "Refund", "Audit", "Refund", "Greet"]
    assert not chat.warnings


async def test_a_holders_command_has_its_resources_and_meets_the_first_agents_gates():
    @tool
    def refund() -> str:
        return "Refunded."

    class Refunds(Plugin):
        @hookimpl
        async def lifespan(self, call_next):
            await call_next("the ledger")

        @hookimpl(optional=True)
        def chat_commands(self):
            return {"ledger": lambda chat, text: chat.agent.resource(self), "pay": lambda chat, _: chat.act(self.pay)}

        @hookimpl(optional=True)
        def chat_status(self, chat):
            return f"with {chat.agent.name}"

        async def pay(self, run):
            raise SeamlineError((await run.call_tool("pay", refund, {})).text)

    gate = plugin(before_tool_call=lambda call: Deny("not today") if call.name == "refund" else None)
    async with desk(Agent(model(), plugins=[Refunds()]), gate) as agent:
        chat = await Chat().open(agent)
        await chat.send("transfer_to_billing")
        assert await chat.command("/ledger") == "the ledger"
        assert [status.text for status in await chat.extensions.status(chat)] == ["with billing"]
        with pytest.raises(SeamlineError, match="not today"):
            await chat.command("/pay")
        await chat.send("transfer_back")
        with pytest.raises(SeamlineError, match="no command /pay"):
            await chat.command("/pay")


async def test_the_grants_of_both_agents_can_be_listed_and_revoked():
    billing = Agent(model(), tools=[tool(lambda: "Paid.", name="refund")], plugins=[Permissions()])
    async with desk(billing, Permissions()) as agent:
        chat = await Chat().open(agent)
        await chat.send("transfer_to_billing")
        await agent.run("refund", session_id="s", approver=lambda question: Answer(True, always=True))
        for name in ("permissions", "permissions-desk"):
            assert "refund" in await chat.command(f"/{name}")
            assert "Revoked" in await chat.command("/do revoke 1")
            assert not rows_of(await chat.extensions.panels[name].content(chat))


def test_on_the_page():
    holders_model = model()
    with served(desk(Agent(holders_model, plugins=["todo"]), "compaction")) as server:
        http = server.http
        visit = "/api/visits/" + http.post("/api/visits", json={"session_id": "s"}).json()["visit_id"]
        for message in ["transfer_to_billing", "todo_write Refund", *TALK]:
            http.post("/api/chat", json={"message": message, "session_id": "s"})
        assert "Refund" in http.get(f"{visit}/panels/todo").text
        surroundings = http.get(visit).json()
        assert "Refund" in str(surroundings["panels"])
        assert "do" not in [command["name"] for command in surroundings["commands"]]
        assert "Shortened" in http.post(f"{visit}/commands", json={"line": "/compact"}).text
        http.post("/api/chat", json={"message": "Next.", "session_id": "s"})
        assert "A SUMMARY" in "\n".join(texts(holders_model.requests[-1]))
        assert http.get("/api/sessions/s/messages").json()["messages"][-1]["speaker"] == "billing"
