import json

import httpx
import pytest

from seamline import Agent
from seamline_anthropic import Anthropic
from seamline_budget import Budget
from seamline_http import Http
from seamline_ollama import Ollama
from seamline_openai import OpenAI
from support.loopback import Reply, Server, json_reply

COUNTS = {"input_tokens": 200, "cache_read_input_tokens": 800}
STREAMS = {
    "openai": [
        {"choices": [{"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}]},
        {
            "choices": [],
            "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 800}},
        },
    ],
    "anthropic": [
        {"type": "message_start", "message": {"usage": {**COUNTS, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {**COUNTS, "output_tokens": 100}},
        {"type": "message_stop"},
    ],
}


@pytest.mark.parametrize("prefix", STREAMS)
def test_both_ways_of_reporting_cached_tokens_cost_the_same_and_the_lowered_limit_is_sent(prefix, monkeypatch):
    chunks = [f"data: {json.dumps(event)}\n\n".encode() for event in STREAMS[prefix]]
    chunks += [b"data: [DONE]\n\n"] * (prefix == "openai")
    budget = Budget(max_usd=0.01, prices={"*": {"input": 2, "cache_read": 0.2, "output": 10}})
    no_model_card = [json_reply({}, 404)] * (prefix == "anthropic")
    with Server(*no_model_card, Reply(chunks, headers={"content-type": "text/event-stream"})) as server:
        monkeypatch.setenv(f"{prefix.upper()}_BASE_URL", server.url)
        monkeypatch.setenv(f"{prefix.upper()}_API_KEY", "test-key")
        result = Agent(f"{prefix}:some-model", plugins=[budget]).run_sync("Go.")
    assert result.usage.cost_usd == pytest.approx(0.00156)
    assert server.requests[-1].json["max_tokens"] == 992  # a cent, less 19 tokens of input cached for an hour


ELSEWHERE = "https://llm.example/v1"
OLLAMA = {"message": {"content": "Hi."}, "done": True, "prompt_eval_count": 9, "eval_count": 2}


def ask(model, provider, events=None, sent=None, settings=None, **options):
    """One run, in which a mock stands in for every address."""

    def respond(request):
        if request.url.path.startswith("/api/"):
            return httpx.Response(200, json=OLLAMA)
        if request.method == "GET":
            return httpx.Response(404)
        if sent is not None:
            sent.append(json.loads(request.content))
        stream = events or STREAMS["anthropic" if request.url.path.endswith("messages") else "openai"]
        return httpx.Response(200, text="".join(f"data: {json.dumps(event)}\n\n" for event in stream))

    plugins = [provider, Http(transport=httpx.MockTransport(respond)), Budget(**options)]
    return Agent(model, plugins=plugins, settings=settings or {}).run_sync("Go.")


def chat(prefix, url=None):
    return OpenAI(services={prefix: {"api": "chat", "api_key": "k", **({"base_url": url} if url else {})}})


@pytest.mark.parametrize(
    ("model", "url", "priced"),
    [
        ("openai:gpt-oss-120b", "http://127.0.0.1:1/v1", False),
        ("openai:gpt-oss-120b", ELSEWHERE, False),
        ("openai:gpt-4o", ELSEWHERE, True),
        ("deepseek:deepseek-chat", ELSEWHERE, False),
        ("deepseek:deepseek-chat", None, True),
        ("gemini:gemini-2.5-pro", ELSEWHERE, True),
    ],
)
def test_only_a_closed_model_keeps_its_list_price_at_another_address(model, url, priced):
    cost = ask(model, chat(model.partition(":")[0], url)).usage.cost_usd
    assert cost > 0 if priced else cost is None


@pytest.mark.parametrize(("url", "cost"), [("https://ollama.com", None), ("http://127.0.0.1:1", 0)])
def test_ollama_is_free_only_on_ones_own_hardware(url, cost):
    assert ask("ollama:gpt-oss:120b", Ollama(base_url=url)).usage.cost_usd == cost


def test_another_service_tier_has_no_list_price():
    assert ask("openai:gpt-4o", chat("openai"), settings={"extra": {"service_tier": "priority"}}).usage.cost_usd is None


@pytest.mark.parametrize("model", ["openai:gpt-6-luna", "gemini:gemini-3.5-flash", "deepseek:deepseek-v4-pro"])
def test_a_limit_that_is_far_away_changes_no_request(model):
    sent = []
    for options in ({}, {"max_usd": 100}):
        ask(model, chat(model.partition(":")[0]), sent=sent, **options)
    for body in sent:
        body.pop("prompt_cache_key", None)  # each session has its own
    assert sent[0] == sent[1]


@pytest.mark.parametrize("prices", [{}, {"*": {"input": 3, "output": 15, "cache_write": 3.75}}])
@pytest.mark.parametrize(
    ("cache", "split", "cost"), [("5m", None, 0.00375), ("1h", None, 0.006), ("1h", (400, 600), 0.0051)]
)
def test_what_is_cached_for_an_hour_costs_more(prices, cache, split, cost):
    usage = {"cache_creation_input_tokens": 1000}
    if split:
        usage["cache_creation"] = {"ephemeral_5m_input_tokens": split[0], "ephemeral_1h_input_tokens": split[1]}
    end = {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {"cache_creation_input_tokens": 1000},
    }
    events = [{"type": "message_start", "message": {"usage": usage}}, *STREAMS["anthropic"][1:4], end]
    result = ask("anthropic:claude-sonnet-4-5", Anthropic(api_key="k", cache=cache), events, prices=prices)
    assert result.usage.cost_usd == pytest.approx(cost)
