"""A large attachment is stored once in a tenant, and goes with the last session that has it."""

import random
import shutil
from pathlib import Path

from seamline import Agent, File, Run, home, tool
from seamline.testing import ScriptedModel, call
from seamline_sessions import Sessions
from seamline_sqlite import SqliteJournal

FILE = File.from_bytes(random.Random(1).randbytes(300_000), "application/pdf", "claim.pdf")


def copies():
    """Pages cut the data, so this counts by the piece that is found most often."""
    stored = b"".join(path.read_bytes() for path in home().glob("journal.db*"))
    return max(stored.count(FILE.data[start : start + 40].encode()) for start in (100, 5000, 90_000))


@tool
async def pass_on(run: Run):
    """Have a child read it."""
    await (await run.spawn("reader", Agent(ScriptedModel(["Read."])), [FILE])).wait()
    return FILE


async def test_forks_and_children_share_one_copy_and_tenants_do_not():
    agent = Agent(ScriptedModel([call("pass_on"), "Done."] * 2), tools=[pass_on], plugins=["sqlite"])
    await agent.run(["Read this.", FILE], session_id="s")
    async with Sessions.of(agent) as sessions:
        await sessions.fork("s", new_id="fork")
    assert copies() == 1
    await agent.run(["Read this.", FILE], session_id="s", tenant="other")
    assert copies() == 2
    for tenant, name, left in [("", "s", 2), ("", "fork", 1), ("other", "s", 0)]:
        async with Sessions.of(agent, tenant) as sessions:
            assert (await sessions.messages(name))[0].parts[1] == FILE
            await sessions.delete(name)
        assert copies() == left


async def test_format_2_has_an_owner_and_an_attachment(tmp_path):
    path = shutil.copy(Path(__file__).with_name("fixtures") / "format-2.db", tmp_path)
    async with SqliteJournal(path) as journal:
        first, _ = await Sessions(journal, "desk", user="ann").messages("attached")
    assert first.parts[0].plain_text == "terms " * 1100
