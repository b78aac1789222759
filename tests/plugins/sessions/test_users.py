import dataclasses
import json

import pytest

from seamline import Agent, Answer, Citation, ConfigError, File, HostedUse, Message, Plugin, Run, Text, hookimpl, tool
from seamline.entries import MessageAdded
from seamline.journal import Journal, MemoryJournal
from seamline.testing import ScriptedModel, call
from seamline.testing.journal import JournalContract
from seamline_sessions import CannotResume, Conversation, NotFound, Sessions, Tail


class Ownerless(Journal):
    """A store that has only the required methods, and no place for a user."""

    def __init__(self):
        self.inner = MemoryJournal()

    async def acquire(self, tenant, session_id):
        return await self.inner.acquire(tenant, session_id)

    async def read(self, tenant, session_id, start=0):
        return await self.inner.read(tenant, session_id, start)

    async def find_run(self, tenant, run_id):
        run = await self.inner.find_run(tenant, run_id)
        return run and run.replace(user="")

    async def runs(self, tenant, *, session_id=None, status=None, prefix="", limit=None):
        found = await self.inner.runs(tenant, session_id=session_id, status=status, prefix=prefix, limit=limit)
        return [run.replace(user="") for run in found]

    async def sessions(self, tenant, *, prefix="", limit=None):
        return [info.replace(user="") for info in await self.inner.sessions(tenant, prefix=prefix, limit=limit)]

    async def annotate(self, tenant, session_id, metadata):
        await self.inner.annotate(tenant, session_id, metadata)

    async def post(self, tenant, session_id, letter):
        return await self.inner.post(tenant, session_id, letter)

    async def inbox(self, tenant, session_id, start=0):
        return await self.inner.inbox(tenant, session_id, start)


def kept_in(store):
    class Store(Plugin):
        @hookimpl
        def journal(self):
            return store

    return Store()


@dataclasses.dataclass
class Account:
    holder: str


@tool(needs_approval=True)
def refund(run: Run) -> str:
    """Refund the customer."""
    return f"Paid {run.deps.holder if run.deps else 'nobody'}, for {run.user}."


def shop(store):
    def reply(request):
        return request.messages[-1].text if request.messages[-1].result else call("refund")

    return Agent(ScriptedModel([reply] * 20), tools=[refund], plugins=[kept_in(store)])


@pytest.fixture(params=[MemoryJournal, Ownerless])
async def store(request):
    store = request.param()
    for user in ("ann", "bob", None):
        name = user or "nobody"
        await shop(store).run(f"Refund {name}.", user=user, session_id=f"s-{name}", run_id=f"r-{name}")
    return store


async def test_a_store_with_no_place_for_users_passes_their_contract():
    contract = JournalContract()
    for test in ("sessions_and_no_others", "runs_and_words"):
        store = Ownerless()
        await getattr(contract, f"test_a_user_finds_their_own_{test}")(store, store)


async def test_a_user_lists_and_finds_only_their_own(store):
    ann = Sessions(store, user="ann")
    assert [(info.session_id, info.user) for info in await ann.list()] == [("s-ann", "ann")]
    assert [(row.run_id, row.user) for row in await ann.runs(status="paused")] == [("r-ann", "ann")]
    assert [hit.session_id for hit in await ann.search("refund ann")] == ["s-ann"]
    assert not await ann.search("bob")
    assert [question.run_id for question in await ann.open_questions()] == ["r-ann"]
    assert (await ann.expand_run("r-"), await ann.expand_session("s-")) == ("r-ann", "s-ann")
    assert await Tail(store, "", "s-ann", "r-ann", user="ann").read()
    assert len(await Sessions(store).list()) == 3
    with pytest.raises(ConfigError, match="user's name"):
        Sessions(store, user="")


@pytest.mark.parametrize("other", ["bob", "nobody"])
async def test_anothers_session_and_run_are_not_found(store, other):
    ann, session, run = Sessions(store, user="ann"), f"s-{other}", f"r-{other}"
    (question,) = (await Sessions(store).inspect(run)).questions
    for method in ("session", "usage", "messages", "fork", "rewind", "export", "delete", "expand_session"):
        with pytest.raises(NotFound):
            await getattr(ann, method)(session)
    for method in ("run", "root", "read", "started", "inspect", "timeline", "approve", "deny", "cancel", "expand_run"):
        with pytest.raises(NotFound):
            await getattr(ann, method)(run)
    for attempt in (
        lambda: ann.rename(session, "Mine"),
        lambda: ann.runs(session=session),
        lambda: ann.copy(MemoryJournal(), [session]),
        lambda: ann.steer(run, "Hello."),
        lambda: ann.approve(question.id),
        lambda: ann.approve("r-ann", question=question.id),
    ):
        with pytest.raises(NotFound):
            await attempt()
    assert not await Tail(store, "", session, run, user="ann").read()

    async with shop(store) as agent:
        conversation = Conversation(agent, session, user="ann")
        assert await conversation.last_run() is await conversation.cancel() is None
        refused = [
            await conversation.send("Hello."),
            await conversation.resume(run, {question.id: Answer(True)}),
            await Conversation(agent, user="ann").send(f"Refund {other}.", run_id=run),
        ]
    assert [type(result.exception) for result in refused] == [NotFound] * 3
    assert (await Sessions(store).inspect(run)).questions == (question,)


async def test_forks_and_copies_keep_their_owner(store):
    staff, target = Sessions(store), MemoryJournal()
    await staff.fork("s-ann", new_id="fork")
    await staff.rewind("s-ann", new_id="empty", summary="Nothing came of it.")
    assert (await shop(store).run("Again.", session_id="empty", user="ann")).status == "paused"
    await staff.copy(target)
    for journal in (store, target):
        found = await Sessions(journal, user="ann").list()
        assert sorted(info.session_id for info in found) == ["empty", "fork", "s-ann"]


async def test_a_run_acts_for_its_owner_whoever_approves():
    async with shop(MemoryJournal()) as agent:

        async def paused():
            result = await Conversation(agent, user="ann", deps=Account("ann")).send("Refund me.")
            return result.run_id, {result.questions[0].id: Answer(True)}

        async def accounts(tenant, user):
            return Account(user)

        def manager(**more):
            return Conversation(agent, user="max", staff=True, by="max", deps=Account("max"), **more)

        done = await manager(deps_for=accounts).resume(*await paused())
        assert done.output == "Paid ann, for ann."

        for cannot in (manager(), manager(deps_for=lambda tenant, user: 1 / 0)):
            run_id, answers = await paused()
            assert isinstance((await cannot.resume(run_id, answers)).exception, CannotResume)
            later = await Conversation(agent, user="ann", deps=Account("ann")).resume(run_id)
            assert later.output == "Paid ann, for ann."

        assert "deps_for" in (await manager(session_id=done.session_id).send("More.")).error


async def test_exports_name_files_and_hosted_uses_and_link_sources():
    cited = (Citation("https://example.com/a_(b)", "The [terms]"), Citation("javascript:alert(1)", "Trap"))
    messages = [
        Message.user([File.from_bytes(b"%PDF", "application/pdf", "claim.pdf")]),
        Message("assistant", (HostedUse("web_search", "warranty"), Text("Covered.", citations=cited))),
    ]
    sessions = Sessions(MemoryJournal())
    await (await sessions.journal.acquire("", "s")).append("s", 0, [MessageAdded(message) for message in messages])
    text, markdown = await sessions.export("s", "text"), await sessions.export("s")
    assert "[file] claim.pdf (application/pdf, 4 bytes)" in text
    assert "[hosted web_search] warranty" in text
    assert "[source] The [terms] https://example.com/a_(b)" in text
    assert "*source* [The \\[terms\\]](https://example.com/a_%28b%29)" in markdown
    assert "](javascript" not in markdown
    assert json.loads(await sessions.export("s", "json"))["messages"][0]["parts"][0]["name"] == "claim.pdf"
