"""The real plugins in random mixes, over conversations with handoffs, forks, kills and approvals.

SEEDS=0:500 tries more than the usual few.
"""

import itertools
import os
import random
import re
from collections import Counter, defaultdict
from contextlib import AsyncExitStack

import anyio
import pytest

from seamline import JournalError, PolicyChanged, events
from seamline import entries as e
from seamline_sessions import Sessions, StoredSession
from support.mixed_firm import FORBIDDEN, OPTIONAL, PRICE, Firm

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:10").split(":")))


class Story:
    """What a user does with a firm, and what must then be true."""

    def __init__(self, seed, home):
        self.chance = random.Random(seed)
        self.firm = Firm(random.Random(f"firm {seed}"))
        self.home = home
        self.process = AsyncExitStack()
        self.numbers = itertools.count()
        self.moments_left = None  # until the process is killed; below 0 it is dead
        self.kills = Counter()  # by conversation
        self.approved = set()
        self.inherited = {"s": []}  # by conversation, the effects in those that it was forked from

    async def restart(self):
        await self.process.aclose()
        self.moments_left = None
        self.agent = await self.process.enter_async_context(self.firm.agent(folder=self.home))
        self.journal = await self.agent.journal()
        self.sessions = Sessions(self.journal, agent=self.agent)
        acquire = self.journal.acquire

        async def mortal_lease(*place):
            lease = await acquire(*place)
            append = lease.append

            async def mortal(*arguments, **options):
                self.live()
                await append(*arguments, **options)
                self.live()

            lease.append = mortal
            return lease

        self.journal.acquire = mortal_lease

    def live(self):
        """A process is killed before or after a commit, and stores nothing more."""
        if self.moments_left is not None:
            self.moments_left -= 1
            if self.moments_left < 0:
                raise JournalError("killed")

    async def attempt(self, stream):
        is_cancelled = self.chance.random() < 0.06
        is_steered = self.chance.random() < 0.15
        moment = self.chance.randrange(15)
        self.moments_left = self.chance.randrange(40) if self.chance.random() < 0.35 else None
        seen = []
        async with stream:
            async for event in stream:
                seen.append(event)
                if is_cancelled and len(seen) == moment:
                    stream.cancel()
                elif is_steered and len(seen) == moment:
                    stream.steer(f"One more zebra, <{next(self.numbers)}>.")
        # 10: one terminal event, and no task left.
        assert [event for event in seen if isinstance(event, events.Finished)] == seen[-1:]
        assert not [task for task in anyio.get_running_tasks() if "Child._run" in str(task.name)]
        was_killed = self.moments_left is not None and self.moments_left < 0
        self.moments_left = None
        self.kills[self.firm.conversation] += was_killed
        if was_killed or self.chance.random() < 0.1:
            await self.restart()
        return seen[-1].result, was_killed

    async def send(self, session):
        chance, firm = self.chance, self.firm
        firm.conversation, firm.allowance = session, chance.randrange(7)
        run_id = f"run-{next(self.numbers)}"
        is_refused = "guardrails" in firm.has and chance.random() < 0.08
        text = f"About the zebra, <{run_id}>. " + "word " * chance.choice([0, 0, 1200]) + FORBIDDEN * is_refused
        options = {"session_id": session, "run_id": run_id, "user": "ann", "on_paused": "deny"}
        answers = {}
        for _ in range(60):  # repeating a run's id resumes it
            stream = self.agent.resume_stream(run_id, answers) if answers else self.agent.stream(text, **options)
            result, was_killed = await self.attempt(stream)
            answers = {}
            if was_killed:
                continue
            if result.status == "paused":
                if chance.random() < 0.1:
                    return None  # the user writes again instead
                await self.check_that_a_changed_policy_is_refused(run_id)
                answers = {question.id: self.decide(question) for question in result.questions}
            elif result.status == "failed":
                assert re.search("down|cancelled", result.error), result  # a kill may leave a cancel half recorded
                if chance.random() < 0.3 or "cancelled" in result.error:
                    return None
            else:
                is_expected = is_refused or re.search("cancelled|handoffs loop", result.stop_reason or "")
                assert result.status != "stopped" or is_expected, result
                return await self.check_what_the_speaker_saw(result)
        raise AssertionError(f"{run_id} never ended")

    def decide(self, question):
        is_approved = self.chance.random() < 0.8
        if is_approved and question.tool == "pay":
            self.approved.add(question.arguments["n"])
        return is_approved

    async def branch(self, source):
        chance, name = self.chance, f"fork-{next(self.numbers)}"
        self.firm.conversation = name
        before = [message.text for message in await self.sessions.messages(source)]
        if not any(message.author == "user" for message in await self.sessions.messages(source)):
            return
        if chance.random() < 0.5:
            keep = chance.randint(1, len(before))
            await self.sessions.fork(source, keep=keep, new_id=name)
            assert [message.text for message in await self.sessions.messages(name)][:keep] == before[:keep]
        elif chance.random() < 0.5:
            await self.sessions.fork(source, new_id=name)
            assert [message.text for message in await self.sessions.messages(name)] == before
        else:
            await self.sessions.rewind(source, summary="It was about a zebra.", new_id=name)
        self.inherited[name] = [*self.inherited[source], *self.firm.effects[source]]
        if chance.random() < 0.3:
            await self.check(source)
            await self.sessions.delete(source)
            del self.inherited[source]

    async def play(self):
        await self.restart()
        await self.send("s")
        for _ in range(self.chance.randint(4, 9)):
            session = self.chance.choice(list(self.inherited)[-2:])
            await (self.branch if self.chance.random() < 0.2 else self.send)(session)
        for session in self.inherited:
            await self.check(session)
        await self.sessions.erase(user="ann")
        assert not await self.journal.sessions("") and not await self.journal.runs("")
        await self.process.aclose()
        for file in filter(lambda path: path.is_file(), self.home.rglob("*")):
            assert not re.search(rb"(?i)zebra|Paid bill", file.read_bytes()), file

    async def check_that_a_changed_policy_is_refused(self, run_id):
        """8."""
        if self.chance.random() < 0.2:
            with pytest.raises(PolicyChanged):
                await self.agent.without("permissions").resume(run_id)

    async def check_what_the_speaker_saw(self, result):
        """Whoever answers has had each run's input, once and in order."""
        if result.status != "completed" or "compaction" in self.firm.has:
            return
        lines = [line for line in await self.sessions.transcript(result.session_id) if not line.aside]
        asked = [
            request
            for request in self.firm.requests[result.session_id]
            if request.session_id == lines[-1].run.session_id
        ]
        if asked and lines[-1].message.author == "Firm":
            said = [line.message.text for line in lines if line.message.text.startswith("About")]
            assert [message.text for message in asked[-1].messages if message.text.startswith("About")] == said

    async def check(self, session):
        firm, kills = self.firm, self.kills[session]
        stored = await StoredSession.read(self.journal, session)
        entries = [entry for each in stored.entries.values() for entry in each]
        # 1, 2 and 3: only what the gate and the approver allowed has run, and only once.
        assert all(n % 5 and (n % 2 or n in self.approved) and count == 1 for n, count in firm.paid.items())
        assert FORBIDDEN not in repr([entry for entry in entries if not isinstance(entry, e.Configured)])
        # 4 is held by the model, which refuses a malformed request.
        # 5: a request extends the last, or an entry says why.
        by_session = defaultdict(list)
        for request in firm.requests[session]:
            by_session[request.session_id] += [request] * (request.purpose == "turn")
        for name, requests in by_session.items():
            changes = sum(
                new.messages[: len(old.messages)] != list(old.messages) for old, new in itertools.pairwise(requests)
            )
            named = sum(isinstance(entry, e.Compacted | e.PrefixChanged) for entry in stored.entries.get(name, ()))
            assert changes <= named
        # 6: the cost is the sum of the requests, but for those that a kill caught before their commit.
        usage = await self.sessions.usage(session)
        assert 0 <= len(firm.requests[session]) - usage.requests <= 4 * kills
        assert (usage.cost_usd or 0) == usage.requests * PRICE
        results = [await self.sessions.inspect(run.run_id) for run in stored.own_runs]
        assert sum(result.usage.requests for result in results) == usage.requests
        # 7: everything has an author.
        lines = stored.lines()
        assert all(line.message.author for line in lines if not line.aside)
        assert all(line.speaker for line in lines if line.message.role == "assistant")
        assert all(entry.answer.by for entry in entries if isinstance(entry, e.Answered))
        # 9: no agent had a plugin that was not asked for.
        enabled = {name for entry in entries if isinstance(entry, e.Configured) for name in entry.policy["plugins"]}
        assert enabled & set(OPTIONAL) <= firm.has
        # The export holds each effect once. A fork has its source's as calls, or was told of them.
        exported = await self.sessions.export(session, "text")
        assert all(exported.count(f'[call] pay {{"n": {n}}}') == 1 for n in firm.effects[session])
        assert all(f'pay {{"n": {n}}}' in exported for n in self.inherited[session])


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_conversation_is_sound_in_any_mix_of_plugins(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path))

    async def main():
        story = Story(seed, tmp_path)
        async with story.process:
            await story.play()

    anyio.run(main)
