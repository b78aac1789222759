"""A model server that keeps a stream open and never sends a token, in each format."""

import itertools
import json

import pytest

from seamline import Agent, RunFailed
from seamline_anthropic import Anthropic
from seamline_http import Http
from seamline_ollama import Ollama
from seamline_openai import OpenAI
from seamline_retry import Retry
from support.loopback import Reply, Server, json_reply


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


FILLERS = {
    "chat": [
        b": keep-alive\n\n",
        event(choices=[{"delta": {"role": "assistant", "content": ""}}]),
        event(choices=[{"delta": {"reasoning_content": "", "tool_calls": [{"index": 0}]}}]),
        event(choices=[], usage={"prompt_tokens": 5}),
    ],
    "responses": [event(type="response.in_progress"), event(type="response.output_text.delta", delta="")],
    "anthropic": [b"event: ping\ndata: {}\n\n", event(type="content_block_delta", delta={"type": "text_delta"})],
    "ollama": [b"\n", b'{"message": {"content": ""}, "done": false}\n'],
}


@pytest.mark.parametrize("api", FILLERS)
def test_the_read_timeout_ends_it(api):
    def respond(request):
        if request.path == "/api/show":
            return json_reply({})
        return Reply(itertools.cycle([*FILLERS[api], 0.01]))

    with Server(respond, respond) as server:
        if api == "anthropic":
            model, provider = "anthropic:m", Anthropic(base_url=server.url)
        elif api == "ollama":
            model, provider = "ollama:m", Ollama(base_url=server.url)
        else:
            model, provider = "openai:m", OpenAI(base_url=server.url, api=api)
        agent = Agent(model, plugins=[provider, Http(read_timeout=0.5), Retry(attempts=1)])
        with pytest.raises(RunFailed, match=r"sent no part of a reply for 0\.5 s.*http\.read_timeout"):
            agent.run_sync("Go.")
