import anyio
import httpx
import pytest

from seamline import (
    Agent,
    ConfigError,
    Finish,
    Message,
    ModelError,
    Plugin,
    Provider,
    Response,
    RunFailed,
    Text,
    events,
    gather,
)
from seamline.entries import Recorded
from seamline.testing import ScriptedModel
from seamline_http import Http
from seamline_retry import Retry
from support.kit import drain, entries, plugin


def down(**options):
    return ModelError("The server is down.", "transport", **options)


class Paced(Provider):
    """Each attempt is a list of texts to stream, seconds to wait, and errors to raise."""

    def __init__(self, *attempts):
        self.attempts = list(attempts)

    async def complete(self, request, deltas):
        text = ""
        for item in self.attempts.pop(0):
            if isinstance(item, Exception):
                raise item
            if isinstance(item, str):
                deltas.text(item)
                text += item
            else:
                await anyio.sleep(item)
        return Response(Message("assistant", (Text(text),)))


async def failure(agent):
    with pytest.raises(RunFailed) as raised:
        await agent.run("Go.")
    return raised.value.result


async def waits(agent, result):
    return [entry.data["wait"] for entry in await entries(agent, result, Recorded)]


def test_it_is_found_by_name_and_wraps_the_budget_inside_routing():
    def wrapper(name):
        return plugin(name, wrap_model_call=lambda call_next: call_next())

    agent = Agent(ScriptedModel([]), plugins=[wrapper("budget"), "retry", wrapper("routing")])
    (seam,) = [seam for seam in agent.describe()["seams"] if seam["name"] == "wrap_model_call"]
    assert seam["plugins"] == ["routing", "retry", "budget"]


async def test_readers_discard_the_text_of_a_failed_attempt():
    agent = Agent(Paced(["The total is", down()], ["Seven."]), plugins=[Retry(delay=0)])
    async with agent.stream("Go.") as stream:
        seen = await drain(stream)
    shown = [getattr(e, "text", "discard") for e in seen if isinstance(e, events.TextDelta | events.Discard)]
    assert shown == ["The total is", "discard", "Seven."]
    assert (seen[-1].result.output, seen[-1].result.usage.requests) == ("Seven.", 2)


async def test_waits_double_with_jitter_up_to_the_ceiling_and_then_it_gives_up():
    agent = Agent(ScriptedModel(lambda _: down()), plugins=[Retry(attempts=6, delay=0.01, max_delay=0.04)])
    result = await failure(agent)
    assert "The server is down. (gave up after 6 attempts)" in result.error
    ceilings, waited = [0.01, 0.02, 0.04, 0.04, 0.04], await waits(agent, result)
    assert all(top / 2 <= wait <= top for wait, top in zip(waited, ceilings, strict=True))
    assert waited != ceilings


@pytest.mark.parametrize("kind", ["authentication", "quota", "rejected", "unsupported", "protocol"])
async def test_what_a_retry_cannot_mend_fails_at_once(kind):
    result = await failure(Agent(ScriptedModel([ModelError("No.", kind), "Never."]), plugins=["retry"]))
    assert (result.error, result.usage.requests) == ("No.", 1)


async def test_an_overflow_reaches_compaction():
    model = ScriptedModel([ModelError("Too long.", "overflow", retryable=True), "Done."])
    shorten = plugin(compact=lambda overflow: [Message.user("Short.")] if overflow else None)
    await Agent(model, plugins=["retry", shorten]).run("Long.")
    assert [request.messages[0].text for request in model.requests] == ["Long.", "Short."]


async def test_retry_after_holds_back_every_run():
    times, limited = [], anyio.Event()

    def reply(_):
        times.append(anyio.current_time())
        limited.set()
        return "Done." if times[1:] else ModelError("Slow down.", "rate_limit", retry_after=0.15)

    async def latecomer():
        await limited.wait()
        await agent.run("Second.")

    agent = Agent(ScriptedModel(reply), plugins=[Retry(delay=0)])
    await gather([lambda: agent.run("First."), latecomer])
    assert len(times) == 3 and times[1] - times[0] >= 0.149


async def test_an_excessive_retry_after_fails_at_once_and_holds_nobody_back():
    model = ScriptedModel([ModelError("Slow down.", "rate_limit", retry_after=86400), "Done."])
    async with Agent(model, plugins=["retry"]) as agent:
        assert "86400 s, which is over retry.max_retry_after" in (await failure(agent)).error
        assert (await agent.run("Go.")).output == "Done."


async def test_a_stream_that_goes_silent_is_retried_and_then_reported():
    retry = Retry(attempts=2, delay=0, silence_timeout=0.03)
    assert (await Agent(Paced(["The", 60], ["Seven."]), plugins=[retry]).run("Go.")).output == "Seven."
    result = await failure(Agent(Paced(["The", 60], ["The", 60]), plugins=[retry]))
    assert "silent for 0.03 s in mid-reply" in result.error


@pytest.mark.parametrize("stall", [[60], ["The", 60], [0.03, down()]], ids=["start", "midway", "ended by the server"])
async def test_stalls_are_retried_only_until_they_add_up_to_max_silence(stall):
    model = Paced(*[stall] * 4)
    retry = Retry(delay=0, start_timeout=0.03, silence_timeout=0.03, max_silence=0.05)
    assert "retry.max_silence" in (await failure(Agent(model, plugins=[retry]))).error
    assert len(model.attempts) >= 2


async def test_by_default_a_server_that_only_keeps_alive_gets_one_attempt():
    assert Retry().max_silence <= Http().read_timeout


async def test_a_slow_start_and_a_long_live_stream_are_not_silence():
    model = Paced([1.1, *["a", 0.06] * 20])
    assert (await Agent(model, plugins=[Retry(attempts=1, silence_timeout=1)]).run("Go.")).output == "a" * 20


async def test_the_start_can_be_limited_alone():
    retry = Retry(attempts=1, start_timeout=0.1, silence_timeout=0)
    assert "did not begin its reply in 0.1 s" in (await failure(Agent(Paced([60]), plugins=[retry]))).error
    assert (await Agent(Paced(["a", 0.15, "b"]), plugins=[retry]).run("Go.")).output == "ab"


async def test_the_breaker_opens_lets_one_call_probe_and_closes():
    model = Paced([down()], [down()], [0.1, "Back."], ["Still here."])
    async with Agent(model, plugins=[Retry(attempts=1, breaker_failures=2, breaker_cooldown=1)]) as agent:
        await failure(agent)
        await failure(agent)
        refused = await failure(agent)
        assert refused.usage.requests == 0
        assert "The last 2 calls" in refused.error and "The server is down." in refused.error
        await anyio.sleep(1)

        async def outcome():
            async with agent.stream("Go.") as stream:
                return (await drain(stream))[-1].result.status

        assert sorted(await gather([outcome, outcome])) == ["completed", "failed"]
        assert (await agent.run("Go.")).output == "Still here."


async def test_a_brief_fault_under_many_runs_does_not_open_the_breaker():
    model = ScriptedModel([*(down() for _ in range(10)), *["Done."] * 10])
    agent = Agent(model, plugins=[Retry(attempts=11, delay=0.001)])
    assert {result.output for result in await gather([lambda: agent.run("Go.")] * 10)} == {"Done."}


async def test_runs_share_the_limit_on_concurrency():
    active, peaks = [], []

    async def reply(_):
        active.append(1)
        peaks.append(len(active))
        await anyio.sleep(0.05)
        active.pop()
        return "Done."

    agent = Agent(ScriptedModel(reply), plugins=[Retry(max_concurrency=2)])
    await gather([lambda: agent.run("Go.")] * 6)
    assert (max(peaks), len(peaks)) == (2, 6)


async def test_runs_share_the_limit_on_rate():
    agent = Agent(ScriptedModel(lambda _: "Done."), plugins=[Retry(requests_per_minute=1200)])
    began = anyio.current_time()
    await gather([lambda: agent.run("Go.")] * 5)
    assert anyio.current_time() - began >= 0.199


async def test_a_side_call_within_an_attempt_does_not_wait_for_its_own_slot():
    async def consult(run, request, call_next):
        if request.purpose == "turn":
            await run.call_model("advice", "Advise.")
        return await call_next()

    plugins = [Retry(max_concurrency=1), plugin(wrap_model_call=consult)]
    with anyio.fail_after(20):
        assert (await Agent(ScriptedModel(["Advice.", "Done."]), plugins=plugins).run("Go.")).output == "Done."


async def test_a_cancel_ends_a_wait_and_frees_the_slot():
    model = Paced([down()], ["The", 60], ["Done."])
    async with Agent(model, plugins=[Retry(delay=30, max_concurrency=1)]) as agent:
        for moment in (events.Notice, events.TextDelta):
            async with agent.stream("Go.") as stream:
                async for event in stream:
                    if isinstance(event, moment):
                        stream.cancel()
            assert event.result.status == "cancelled"
        assert (await agent.run("Go.")).output == "Done."


@pytest.mark.parametrize("option", [{"attempts": 0}, {"delay": float("nan")}, {"requests_per_minute": 0}])
def test_a_senseless_option_is_named(option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        Retry(**option)


@pytest.mark.parametrize(("own", "attempts"), [([], 3), ([Retry(attempts=2, delay=0)], 2)])
async def test_a_child_is_retried_by_the_nearest_retry_alone(own, attempts):
    async def wrap_run(run):
        return Finish((await (await run.spawn("only", child, "Go.")).wait()).status)

    child = Agent(model := ScriptedModel(lambda request: down()), plugins=own)
    result = await Agent(plugins=[Retry(attempts=3, delay=0), plugin(wrap_run=wrap_run)]).run("Go.")
    assert (result.output, len(model.requests)) == ("failed", attempts)


async def test_empty_deltas_are_silence():
    model = Paced(["The", *["", 0.01] * 6000])
    result = await failure(Agent(model, plugins=[Retry(attempts=1, silence_timeout=0.1)]))
    assert "silent for 0.1 s in mid-reply" in result.error


@pytest.mark.parametrize("script", [[60], ["", 0.01] * 6000, ["The", 60]], ids=["nothing", "empty", "stalled"])
async def test_the_user_hears_of_a_wait(script, monkeypatch):
    monkeypatch.setattr("seamline_retry._silence.FIRST_NOTICE_SECONDS", 0.05)
    notices = []
    async with Agent(Paced(script), plugins=["retry"]).stream("Go.") as stream:
        async for event in stream:
            if isinstance(event, events.Notice):
                notices.append((event.name, event.data["text"]))
                stream.cancel()
    assert notices[0][0] == "waiting" and "Still waiting for Paced" in notices[0][1]


class OwnRetry(Plugin):
    provides = ("retry",)


def limited(requests):
    """An `http` whose every request meets a rate limit."""

    def respond(request):
        requests.append(request)
        return httpx.Response(429, json={"error": "Slow down."}, headers={"retry-after-ms": "1"})

    return Http(transport=httpx.MockTransport(respond))


@pytest.mark.parametrize("model", ["openai:m", "anthropic:m", "ollama:m"])
@pytest.mark.parametrize(("own", "attempts"), [([], 4), ([Retry(attempts=2)], 2), ([OwnRetry()], 1)])
def test_a_hosted_provider_brings_retry_unless_the_agent_has_its_own(model, own, attempts, monkeypatch):
    monkeypatch.setenv(f"{model.partition(':')[0].upper()}_API_KEY", "test-key")
    monkeypatch.setattr("random.uniform", lambda low, high: low)
    requests = []
    with pytest.raises(RunFailed, match="Slow down"):
        Agent(model, plugins=[limited(requests), *own]).run_sync("Go.")
    assert len(requests) == attempts


@pytest.mark.parametrize(("parents", "attempts"), [([Retry(attempts=2)], 2), (["openai"], 4), ([OwnRetry()], 4)])
def test_a_retry_that_came_with_a_childs_provider_gives_way_to_a_chosen_one(parents, attempts, monkeypatch):
    async def wrap_run(run):
        return Finish((await (await run.spawn("only", child, "Go.")).wait()).status)

    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    monkeypatch.setattr("random.uniform", lambda low, high: low)
    requests = []
    child = Agent("openai:m", plugins=[limited(requests)])
    result = Agent(plugins=[*parents, plugin(wrap_run=wrap_run)]).run_sync("Go.")
    assert (result.output, len(requests)) == ("failed", attempts)


async def test_one_tenants_rate_limit_holds_up_no_other():
    model = Paced([ModelError("Too many for Acme.", "rate_limit", retry_after=100)], ["Served."])
    async with Agent(model, plugins=[Retry(attempts=1, breaker_failures=1)]) as agent:
        for words in ("Too many", "not called for another"):
            with pytest.raises(RunFailed, match=words):
                await agent.run("Go.", tenant="acme")
        with anyio.fail_after(50):
            assert (await agent.run("Go.", tenant="other")).output == "Served."


async def test_an_open_breaker_quotes_no_other_tenants_error():
    async with Agent(Paced([down()]), plugins=[Retry(attempts=1, breaker_failures=1)]) as agent:
        with pytest.raises(RunFailed, match="is down"):
            await agent.run("Go.", tenant="acme")
        with pytest.raises(RunFailed, match="not called for another") as caught:
            await agent.run("Go.", tenant="other")
    assert "is down" not in str(caught.value)
