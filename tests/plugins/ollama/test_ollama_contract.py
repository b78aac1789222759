import json
from contextlib import contextmanager

import httpx

from seamline import Agent
from seamline.testing.provider import ProviderContract, Rig, Sent, echo, photo
from seamline_http import Http
from seamline_ollama import Ollama
from seamline_retry import Retry
from support.loopback import Reply
from support.ollama_server import ABLE, OllamaServer, call_delta, delta, done, line, says


class TestOllama(ProviderContract):
    cache_usage = refusals = cut_arguments = False
    overflow_message = "the input length exceeds the context length"

    def encode(self, reply):
        lines = [*(delta(thinking=piece) for piece in reply.reasoning), *map(delta, reply.text)]
        lines += [call_delta(name, json.loads(text or "null"), index) for index, (name, text) in enumerate(reply.calls)]
        ending = done(reply.finish, reply.usage.input_tokens, reply.usage.output_tokens)
        return b"".join(lines) + {None: ending, "cut": b"", "overloaded": line({"error": "Overloaded"})}[reply.fault]

    def encode_error(self, status, message):
        return line({"error": message})

    def decode(self, body):
        sent = Sent(max_tokens=body["options"].get("num_predict"), output_schema=body.get("format"))
        sent.tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        for message in body["messages"]:
            if message["role"] == "system":
                sent.instructions = message["content"]
            elif message["content"]:
                (sent.results if message["role"] == "tool" else sent.texts).append(message["content"])
            sent.reasoning += [message["thinking"]] if "thinking" in message else []
            sent.calls += [(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls", ())]
            sent.images += message.get("images", ())
        return sent

    @contextmanager
    def serve(self, responses, key):
        replies = [Reply(raw.chunks, raw.status, dict(raw.headers), raw.end) for raw in responses]
        with OllamaServer(*replies, key=key) as server:
            yield Rig(
                Agent(
                    "ollama:fake",
                    plugins=[Ollama(base_url=server.url, api_key=key), Retry(attempts=1, breaker_failures=0)],
                ),
                server.bodies,
            )

    def replay(self, bodies):
        async def chunks():
            for chunk in next(bodies):
                yield chunk

        def respond(request):
            shows = request.url.path == "/api/show"
            return httpx.Response(200, json=ABLE) if shows else httpx.Response(200, content=chunks())

        return Agent("ollama:fake", plugins=[Http(transport=httpx.MockTransport(respond))])

    async def test_tool_choice_is_sent_or_refused(self):
        """The format has no field for it: a forced call is asked for as `format`, and comes back as text."""
        written = says('{"name": "echo", ', '"arguments": {"text": "a"}}')
        for choice, names in (("none", []), ("required", ["echo", "photo"]), ("echo", ["echo"])):
            with OllamaServer(written if names else says("Done.")) as server:
                agent = Agent("ollama:fake", tools=[echo, photo], plugins=[Ollama(base_url=server.url)])
                result = await agent.clone(settings={"tool_choice": choice}, max_turns=1).run("Go.")
            body = server.bodies[0]
            assert [call["properties"]["name"]["const"] for call in body.get("format", {}).get("anyOf", ())] == names
            assert ("tools" in body) == bool(names)
            assert [message.text for message in result.messages[1:]] == (["", "a"] if names else ["Done."])
