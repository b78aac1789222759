"""A run reads only what is new in its session, and gets the same state as if it had read it all."""

import gc
import weakref

import pytest

from seamline import Agent, JournalError, Message, Run, tool
from seamline.journal import MemoryJournal, fold
from seamline.testing import ScriptedModel, call
from support.kit import approve, plugin, texts


class Counting(MemoryJournal):
    """A store with snapshots, which counts the entries and letters that it gives out."""

    def __init__(self):
        super().__init__()
        self.given, self.snapshots = 0, {}

    def restart(self):
        """As a new process would find it."""
        vars(self).pop("cache", None)
        self.given = 0

    async def acquire(self, tenant, session_id):
        async def keep_snapshot(text):
            self.snapshots[session_id] = text

        lease = await super().acquire(tenant, session_id)
        lease.keep_snapshot = keep_snapshot
        return lease

    async def snapshot(self, tenant, session_id):
        return self.snapshots.get(session_id)

    async def read(self, tenant, session_id, start=0):
        self.given += len(found := await super().read(tenant, session_id, start))
        return found

    async def inbox(self, tenant, session_id, start=0):
        self.given += len(found := await super().inbox(tenant, session_id, start))
        return found

    def read_blocking(self, tenant, session_id):
        with pytest.raises(StopIteration) as done:
            self.read(tenant, session_id).send(None)
        return done.value.value


def compact(request):
    if len(request.messages) > 10:
        return [Message.user("Summary."), *request.messages[-3:]]
    return None


def count(run):
    run.session_state["runs"] = run.session_state.get("runs", 0) + 1
    run.add_message(f"Run {run.session_state['runs']}.")


def chat(journal, **hooks):
    model = ScriptedModel(lambda request: f"Reply to {len(request.messages)}.")
    return model, Agent(model, plugins=[plugin(journal=lambda: journal, **hooks)])


async def test_a_message_reads_as_much_in_a_long_session_as_in_a_short_one():
    journal, read = Counting(), []
    _, agent = chat(journal, input_guardrail=lambda: None, output_guardrail=lambda: None)
    for number in range(40):
        journal.given = 0
        await agent.run(f"Message {number}.", session_id="s")
        read.append(journal.given)
    assert max(read[20:]) <= max(read[1:5]) < 10


async def test_a_new_process_skips_the_history_behind_a_compaction_and_sends_the_same():
    sent = []
    for restarts in (False, True):
        journal = Counting()
        model, agent = chat(journal, compact=compact, instructions=count)
        for number in range(40):
            if restarts:
                journal.restart()
            result = await agent.run(f"Message {number}.", session_id="s", run_id=f"r{number}")
        sent.append([texts(request) for request in model.requests])
    assert sent[0] == sent[1]
    assert len(result.messages) == 120 and result.messages[-1].text == result.output
    assert journal.given < 50
    assert result.messages == fold(await journal.read("", "s")).messages  # which reads the rest
    journal.restart()
    assert texts(await agent.run("Message 0.", run_id="r0")) == ["Message 0.", "Run 1.", "Reply to 2."]


async def test_what_another_process_wrote_or_deleted_is_noticed():
    journal = Counting()
    _, agent = chat(journal)
    await agent.run("One.", session_id="s")
    mine = journal.cache.take("", "s")
    await agent.run("Two.", session_id="s")
    journal.cache.put("", "s", mine)
    assert texts(await agent.run("Three.", session_id="s"))[::2] == ["One.", "Two.", "Three."]

    mine = journal.cache.take("", "s")
    await (lease := await journal.acquire("", "s")).delete()
    await lease.release()
    for number in range(4):
        await agent.run(f"Anew {number}.", session_id="s")
    journal.cache.put("", "s", mine)
    assert "One." not in texts(await agent.run("More.", session_id="s"))


async def test_history_that_was_deleted_before_it_was_read_is_an_error_and_a_bad_snapshot_is_not():
    journal = Counting()
    _, agent = chat(journal, compact=compact)
    for number in range(8):
        await agent.run(f"Message {number}.", session_id="s")
    journal.restart()
    good, journal.snapshots["s"] = journal.snapshots["s"], "{"
    assert len((await agent.run("More.", session_id="s")).messages) == 18
    journal.restart()
    journal.snapshots["s"] = good
    result = await agent.run("More.", session_id="s")
    await (await journal.acquire("", "s")).delete()
    with pytest.raises(JournalError, match="has been deleted"):
        result.messages[0]


async def test_a_run_pauses_and_resumes_on_top_of_a_snapshot():
    journal = Counting()
    _, agent = chat(journal, compact=compact)
    for number in range(8):
        await agent.run(f"Message {number}.", session_id="s")

    @tool(needs_approval=True)
    def pay(run: Run):
        return len(run.messages)

    agent = agent.clone(model=ScriptedModel([call("pay"), "ok"]), tools=[pay])
    journal.restart()
    paused = await agent.run("Pay.", session_id="s")
    journal.restart()
    assert texts(await agent.resume(paused.run_id, approve(paused)))[-2:] == ["18", "ok"]


async def test_only_the_latest_sessions_are_kept_in_memory():
    journal, views = Counting(), []
    _, agent = chat(journal)
    for number in range(300):
        await agent.run("Hello.", session_id=f"s{number}")
        folded = journal.cache.take("", f"s{number}")
        views.append(weakref.ref(folded))
        journal.cache.put("", f"s{number}", folded)
    gc.collect()
    assert [view() is not None for view in views] == [False] * 44 + [True] * 256
