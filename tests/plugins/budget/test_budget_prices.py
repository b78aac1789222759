"""What costs more than text at the list price: hosted tools, audio, regions, and requests that never report."""

import json

import anyio
import httpx
import pytest

from seamline import Agent, ConfigError, File, ModelInfo, RunFailed, Usage
from seamline.events import Notice
from seamline.testing import ScriptedModel
from seamline_anthropic import Anthropic
from seamline_bedrock import Bedrock
from seamline_budget import Budget, SqliteLedger
from seamline_google import Google
from seamline_http import Http
from seamline_openai import OpenAI
from seamline_retry import Retry
from support import chat_server as chat
from support import converse_server as converse
from support import gemini_server as gemini
from support import messages_server as messages
from support import responses_server as responses
from support.clouds import anyio_backend, no_cloud  # noqa: F401
from support.kit import drain

SEARCHING = {"hosted_tools": ["web_search"]}
VOICE = File.from_bytes(b"RIFF\x00\xff", "audio/wav", "voice.wav")


def mocked(model, provider, *replies, settings=None, **limits):
    """An agent for which a mock stands in for every address, and the bodies that it sends."""
    replies, sent = list(replies), []

    def respond(request):
        if request.method == "GET":
            return httpx.Response(404)
        sent.append(json.loads(request.content))
        reply = replies.pop(0)
        return httpx.Response(reply.status, headers=reply.headers, content=b"".join(reply.chunks))

    plugins = [provider, Http(transport=httpx.MockTransport(respond)), Retry(attempts=1), Budget(**limits)]
    return Agent(model, plugins=plugins, settings=settings or {}), sent


@pytest.mark.parametrize(
    ("limits", "own_cap", "cap"),
    [({}, None, None), ({"max_usd": 100}, None, 10), ({"max_usd": 100}, 30, 30), ({"max_day_usd": 0.3}, None, 2)],
)
async def test_a_dollar_limit_caps_the_uses_of_hosted_tools(limits, own_cap, cap):
    settings = {**SEARCHING, "max_hosted_uses": own_cap}
    agent, sent = mocked(
        "anthropic:claude-sonnet-5", Anthropic(api_key="k"), messages.says("Hi."), settings=settings, **limits
    )
    await agent.run("Go.")
    assert sent[0]["tools"][0].get("max_uses") == cap
    reply = responses.stream(responses.message("Hi."))
    agent, sent = mocked("openai:gpt-6.2-sol", OpenAI(api_key="k"), reply, settings=settings, **limits)
    await agent.run("Go.")
    assert sent[0].get("max_tool_calls") == cap


async def test_a_service_that_takes_no_cap_needs_room_for_many_uses_and_is_announced():
    def searching(usd):
        return mocked(
            "google:gemini-3.5-flash", Google(api_key="k"), gemini.says("Hi."), settings=SEARCHING, max_usd=usd
        )

    agent, sent = searching(0.3)
    assert ((await agent.run("Go.")).status, sent) == ("stopped", [])
    events = await drain(searching(2)[0].stream("Go."))
    assert events[-1].result.status == "completed"
    assert [event.name for event in events if isinstance(event, Notice)] == ["uncapped"]


async def test_a_paused_reply_has_one_output_limit_and_one_cap_for_all_its_requests():
    usage = {"input_tokens": 10, "output_tokens": 600, "server_tool_use": {"web_search_requests": 10}}
    pause = messages.says(messages.hosted_use("web_search", {}), stop="pause_turn", usage=usage)
    settings = {**SEARCHING, "max_tokens": 1000}
    agent, sent = mocked(
        "anthropic:claude-sonnet-5", Anthropic(api_key="k"), pause, pause, settings=settings, max_usd=9
    )
    assert (await agent.run("Go.")).stop_kind == "output_limit"
    assert [(body["max_tokens"], body.get("tool_choice")) for body in sent] == [(1000, None), (400, {"type": "none"})]
    assert sent[0]["tools"] == sent[1]["tools"]


def heard(audio, cached=0, cached_audio=0):
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": cached}
    usage["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": audio}]
    usage["cacheTokensDetails"] = [{"modality": "AUDIO", "tokenCount": cached_audio}]
    return gemini.says("Hi.", usage=usage)


OWN_PRICES = {"*": {"input": 0.5, "cache_read": 0.05, "output": 3, "audio_input": 1}}


@pytest.mark.parametrize("prices", [{}, OWN_PRICES])
@pytest.mark.parametrize(("reply", "usd"), [(heard(500), 0.00075), (heard(500, 800, 300), 0.000255)])
async def test_audio_has_its_own_price(reply, usd, prices):
    agent, _ = mocked("google:gemini-3-flash-preview", Google(api_key="k"), reply, prices=prices, max_usd=1)
    assert (await agent.run(["Go.", VOICE])).usage.cost_usd == pytest.approx(usd)


async def test_sound_that_is_heard_and_made_is_priced_in_chat_completions():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    usage |= {"prompt_tokens_details": {"audio_tokens": 500}, "completion_tokens_details": {"audio_tokens": 100}}
    agent, _ = mocked("openai:gpt-audio", OpenAI(api_key="k"), chat.says("Hi.", usage=usage))
    assert (await agent.run(["Go.", VOICE])).usage.cost_usd == pytest.approx(0.01725 + 0.0064)


async def test_audio_without_a_price_or_without_a_count_never_passes_for_text():
    prices = {"*": {"input": 1, "output": 1}}
    agent, sent = mocked("google:gemini-3.5-flash", Google(api_key="k"), prices=prices, max_usd=1)
    with pytest.raises((ConfigError, RunFailed), match="The price of audio_input"):
        await agent.run(["Go.", VOICE])
    assert not sent
    provider = OpenAI(services={"gemini": {"api_key": "k"}})
    agent, _ = mocked("gemini:gemini-3-flash-preview", provider, chat.says("Hi."), max_usd=1)
    assert (await agent.run(["Go.", VOICE])).usage.cost_usd is None
    [charge] = await SqliteLedger().charges("")
    assert charge.usage.cost_usd > 10 * 0.5e-6 + 5 * 3e-6


async def cost(model, provider, reply, **settings):
    return (await mocked(model, provider, reply, settings=settings)[0].run("Go.")).usage.cost_usd


@pytest.mark.parametrize(
    ("name", "factor"),
    [("gemini-3.5-flash", 1.1), ("gemini-2.5-pro", 1), ("claude-opus-5", 1.1), ("claude-opus-4-1@20250805", 1)],
)
async def test_a_region_of_vertex_costs_more_for_newer_models(name, factor):
    reply = messages.says("Hi.") if "claude" in name else gemini.says("Hi.")
    usual, regional = [await cost(f"vertex:{name}", Google(api_key="k", location=at), reply) for at in ("global", "eu")]
    assert regional == pytest.approx(usual * factor)


async def test_so_does_a_region_of_openai():
    reply = responses.stream(responses.message("Hi."))
    urls = "https://api.openai.com/v1", "https://eu.api.openai.com/v1"
    usual, regional = [await cost("openai:gpt-6-luna", OpenAI(api_key="k", base_url=url), reply) for url in urls]
    assert regional == pytest.approx(usual * 1.1)


@pytest.mark.parametrize(
    ("name", "region", "usd"),
    [
        ("global.anthropic.claude-opus-5", "eu-west-1", 0.000175),
        ("eu.anthropic.claude-opus-5", "eu-west-1", 0.0001925),
        ("us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", "us-gov-west-1", None),
        ("us.amazon.nova-pro-v1:0", "us-east-1", 0.000024),
        ("eu.amazon.nova-pro-v1:0", "eu-west-3", None),
    ],
)
async def test_a_region_of_bedrock_has_its_price_or_none(name, region, usd):
    found = await cost(f"bedrock:{name}", Bedrock(api_key="k", region=region), converse.says("Hi."))
    assert found == (usd and pytest.approx(usd))


@pytest.mark.parametrize("extra", [{"inference_geo": "us"}, {"serviceTier": {"type": "priority"}}])
async def test_a_surcharge_in_extra_has_no_list_price(extra):
    assert await cost("anthropic:claude-opus-5", Anthropic(api_key="k"), messages.says("Hi."), extra=extra) is None


async def test_a_stream_that_breaks_before_its_output_is_counted_is_charged_for_it():
    broken = messages.raw(messages.opening(), *messages.content("word " * 2000))
    agent, _ = mocked("anthropic:claude-opus-5", Anthropic(api_key="k"), broken, max_usd=10)
    with pytest.raises(RunFailed):
        await agent.run("Go.")
    [charge] = await SqliteLedger().charges("")
    assert charge.usage.cost_usd > 2000 * 25e-6


async def test_a_request_that_is_cancelled_before_its_first_word_is_charged_for_its_input():
    async def thinking(request):
        scope.cancel()
        await anyio.sleep_forever()

    model = ScriptedModel(thinking, usage=Usage(), info=ModelInfo(max_output_tokens=100))
    agent = Agent(model, plugins=[Budget(max_day_usd=5, prices={"*": {"input": 1000, "output": 1000}})])
    with anyio.CancelScope() as scope:
        await agent.run("x" * 984)
    [charge] = await SqliteLedger().charges("")
    assert charge.usage.cost_usd == pytest.approx(1)
