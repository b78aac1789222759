import json

import pytest

from seamline import Agent
from seamline_budget import Budget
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
    assert server.requests[-1].json["max_tokens"] == 996  # a cent, less 19 tokens of input
