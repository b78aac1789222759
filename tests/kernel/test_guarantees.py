"""Any mix of replies, gates, failing tools, trees of children, rewrites, acts and crashes keeps the guarantees."""

import itertools

import anyio
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from seamline import Agent, Ask, Deny, Finish, JournalError, Message, ModelError, Run, Usage, events, gather, tool
from seamline import entries as e
from seamline.journal import MemoryJournal
from seamline.testing import ScriptedModel, call
from support.kit import plugin

verdicts = st.sampled_from(["pass", "pass", "pass", "deny", "ask", "raise"])
calls = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["act", "act", "alone", "again", "nested", "child", "tree", "regular", "unknown"]),
        "gates": st.tuples(verdicts, verdicts),
        "does": st.sampled_from(["work", "work", "fail", "dawdle"]),
        "approved": st.booleans(),
        "garbled": st.booleans(),  # the model gets the argument wrong, and `transform_call` puts it right
    }
)
turns = st.lists(st.one_of(st.lists(calls, min_size=1, max_size=4), st.just("error")), max_size=4)
extras = st.sets(st.sampled_from(["transform_input", "guardrails", "act", "leave"]))
backends = st.sampled_from(["asyncio", "trio"])


class Mortal(MemoryJournal):
    """At each fatal moment, before or after a commit, the writer dies: nothing more of that attempt is stored."""

    def __init__(self, fatal):
        super().__init__()
        self.fatal, self.moments, self.dead, self.deaths = fatal, itertools.count(), False, 0

    def moment(self):
        if not self.dead and next(self.moments) in self.fatal:
            self.dead, self.deaths = True, self.deaths + 1
        if self.dead:
            raise JournalError("crashed")

    async def acquire(self, *place):
        lease, self.dead = await super().acquire(*place), False
        append = lease.append

        async def mortal(*args, **kwargs):
            self.moment()
            await append(*args, **kwargs)
            self.moment()

        lease.append = mortal
        return lease


class World:
    """An agent that follows a plan, and an independent record of what really happened."""

    def __init__(self, plan, fatal, extras):
        self.journal, self.extras, self.sessions = Mortal(fatal), extras, set()
        number = itertools.count()
        self.turns = [turn if turn == "error" else {next(number): c for c in turn} for turn in plan]
        self.calls = {n: c for turn in self.turns if turn != "error" for n, c in turn.items()}
        self.effects, self.granted, self.failed_once = [], set(), set()
        self.models = [ScriptedModel(self.reply), ScriptedModel(self.child_reply), ScriptedModel(lambda _: "hi")]
        child = Agent(self.models[1], name="child", tools=[self.act])

        @tool(name="child", replay="idempotent")
        async def delegate(run: Run, n: int):
            return (await (await run.spawn("job", child, str(n))).wait()).status

        @tool(replay="idempotent", parallel=False)
        async def regular(run: Run, n: int):
            """A child that continues one session, in this run and the next."""
            news = [Message.user("News.")]
            return (await (await run.spawn("job", child, str(n), session="regular", history=news)).wait()).status

        async def fan_out(run):
            """One grandchild acts while its sibling only talks."""
            prompt = await run.accept_input()
            below = [await run.spawn("actor", child, prompt), await run.spawn("talker", talker, prompt)]
            return Finish([result.status for result in await gather([each.wait for each in below])])

        talker = Agent(self.models[2], name="talker")
        middle = Agent(name="middle", plugins=[plugin(wrap_run=fan_out)])

        @tool(replay="idempotent")
        async def tree(run: Run, n: int):
            return (await (await run.spawn("job", middle, str(n))).wait()).status

        @tool(replay="idempotent")
        async def nested(run: Run, n: int):
            return await run.call_tool("inner", "act", {"n": n})

        tools = [
            self.act,
            tool(self.act, name="alone", parallel=False),
            tool(self.act, name="again", replay="idempotent"),
        ]
        gates = [plugin(f"Gate{index}", before_tool_call=self.gate(index)) for index in range(2)]
        hooks = {"transform_call": self.put_right, "on_session": lambda change: self.sessions.add(change.session_id)}
        if "transform_input" in extras:
            hooks["transform_input"] = lambda message: message.text.replace("go 7731", "go")
        if "guardrails" in extras:
            hooks |= {"input_guardrail": lambda: None, "output_guardrail": lambda: None}
        self.agent = Agent(
            self.models[0],
            tools=[*tools, delegate, tree, regular, nested],
            plugins=[*gates, plugin(journal=lambda: self.journal, **hooks)],
        )

    def put_right(self, call):
        return {"n": call.arguments["n"] - 1000} if call.arguments["n"] >= 1000 else None

    def written(self, n):
        return n + 1000 * self.calls[n]["garbled"]

    async def own_loop(self, run):
        """Makes the plan's calls without a model."""
        for n, planned in self.calls.items():
            await run.call_tool(str(n), planned["name"], {"n": self.written(n)})
        return "All done."

    def start(self, answers, **options):
        prompt = "go 7731" if "transform_input" in self.extras else "go"
        if "act" in self.extras:
            return self.agent.act_stream(self.own_loop, prompt, session_id="s", run_id="r", answers=answers, **options)
        if answers:
            return self.agent.resume_stream("r", answers, **options)
        return self.agent.stream(prompt, session_id="s", run_id="r", **options)

    def reply(self, request):
        if request.messages[-1].text == "once more":
            return call("regular", n=-1)
        if any(message.text == "once more" for message in request.messages):
            return request.messages[-1].text
        replies = sum(bool(message.calls) for message in request.messages)
        for index, turn in enumerate(self.turns if request.messages[-1].text != "after" else ()):
            if turn == "error" and replies == 0 and index not in self.failed_once:
                self.failed_once.add(index)
                return ModelError("down", "transport")
            if turn != "error" and (replies := replies - 1) < 0:
                return ["Working on it.", *(call(c["name"], n=self.written(n)) for n, c in turn.items())]
        return "All done."

    def child_reply(self, request):
        last = request.messages[-1]
        return "ok" if last.result or last.text == "-1" else call("act", n=int(last.text))

    async def act(self, n: int):
        self.effects.append(n)
        for _ in range(5 if self.calls[n]["does"] == "dawdle" else 0):
            await anyio.lowlevel.checkpoint()
        if self.calls[n]["does"] == "fail":
            raise OSError("failed")

    def gate(self, index):
        async def before_tool_call(call):
            indirect = call.name in ("child", "tree", "regular", "nested")
            verdict = "pass" if indirect else self.calls[call.arguments["n"]]["gates"][index]
            if verdict == "raise":
                raise RuntimeError("broken gate")
            return {"pass": None, "deny": Deny("no"), "ask": Ask("sure?")}[verdict]

        return before_tool_call

    def decide(self, question):
        if approved := self.calls[question.arguments["n"]]["approved"]:
            self.granted.add(question.arguments["n"])
        return approved

    def allowed(self, n):
        gates = set(self.calls[n]["gates"])
        return (
            self.calls[n]["name"] != "unknown"
            and not gates & {"deny", "raise"}
            and ("ask" not in gates or n in self.granted)
        )

    async def follow(self, stream, cancel_at):
        """Guarantee 10: one terminal event, and no task left."""
        tasks, seen = len(anyio.get_running_tasks()), []
        async with stream:
            async for event in stream:
                seen.append(event)
                is_time = next(cancel_at)
                if is_time and "leave" in self.extras:
                    break
                if is_time:
                    stream.cancel()
        seen += [event async for event in stream]
        await anyio.wait_all_tasks_blocked()
        assert [event for event in seen if isinstance(event, events.Finished)] == seen[-1:]
        assert len(anyio.get_running_tasks()) == tasks
        return seen[-1].result

    async def play(self, cancel_after, inline):
        cancel_at = (index == cancel_after for index in itertools.count())

        async def approver(question):
            return self.decide(question)

        options = {"approver": approver if inline else None}
        questions = ()
        for _ in range(50):
            stream = self.start({question.id: self.decide(question) for question in questions[:1]}, **options)
            result = await self.follow(stream, cancel_at)
            if result.status in ("completed", "cancelled"):
                self.journal.fatal = ()
                return result
            assert result.status == "paused" or result.stopped_by == "caller" or result.error in ("down", "crashed"), (
                result
            )
            questions = result.questions if result.status == "paused" else ()
        raise AssertionError("the run never ended")

    async def check(self, result):
        # 1, 2 and 3: only what the gates and the approver allowed has run, and only once.
        assert all(map(self.allowed, self.effects))
        once = [n for n in self.effects if self.calls[n]["name"] != "again" or not self.journal.deaths]
        assert len(once) == len(set(once))
        if result.status == "completed" and not self.journal.deaths:
            assert set(self.effects) == set(filter(self.allowed, self.calls))
        # 6: each request that a provider saw is counted once, but for those that a crash caught before their commit.
        journal = await self.agent.journal()
        stored = [entry for s in await journal.sessions("") for entry in await journal.read("", s.session_id)]
        uncounted = sum(len(model.requests) for model in self.models) - result.usage.requests
        assert 0 <= uncounted <= 8 * self.journal.deaths
        assert result.usage == sum((entry.usage for entry in stored if isinstance(entry, e.Spent)), Usage())
        # 4: the scripted model refuses a malformed request, and the session can go on.
        assert (await self.agent.run("after", session_id="s")).output == "All done."
        # A child's session can go on too, and a later run counts none of its earlier requests.
        later = await self.agent.run("once more", session_id="s")
        assert (later.output, later.usage.requests) == ("completed", 3)
        assert {run.status for run in await journal.runs("")} <= {"completed", "cancelled"}
        # 5: each request extends the one before it.
        for earlier, later in itertools.pairwise(self.models[0].requests):
            assert later.messages[: len(earlier.messages)] == list(earlier.messages)
        latest = {}
        for request in self.models[1].requests:
            earlier = latest.get(request.session_id, ())
            assert request.messages[: len(earlier)] == list(earlier)
            latest[request.session_id] = request.messages
        # 7: everything has an author, and each call that started was judged by both gates.
        assert all(entry.message.author for entry in stored if hasattr(entry, "message"))
        assert all(spec.plugin for entry in stored if isinstance(entry, e.Prepared) for spec in entry.tools or ())
        assert all(entry.plugin == "Probe" for entry in stored if isinstance(entry, e.CallChanged | e.InputChanged))
        assert "go 7731" not in repr(stored) and self.sessions == {"s"}
        assert all(entry.answer.by for entry in stored if isinstance(entry, e.Answered))
        judged = {j.subject: {*j.passed, *(o.plugin for o in j.objections)} for j in stored if isinstance(j, e.Judged)}
        assert all(judged[entry.key] == {"Gate0", "Gate1"} for entry in stored if isinstance(entry, e.StepStarted))


@settings(max_examples=300, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(turns, st.none() | st.integers(0, 40), st.sets(st.integers(0, 50), max_size=3), st.booleans(), extras, backends)
@example([], 1, {5}, False, set(), "asyncio")  # a crash between a cancelled reply's draft and the run's end
def test_the_guarantees_hold_for_any_mix(plan, cancel_after, fatal, inline, extras, backend):
    async def main():
        world = World(plan, fatal, extras)
        await world.check(await world.play(cancel_after, inline))

    anyio.run(main, backend=backend)
