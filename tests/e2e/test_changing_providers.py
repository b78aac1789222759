"""One session moves among all the formats, also between a call and its result. Each strict fake must accept it."""

import itertools
import random
from contextlib import ExitStack

import pytest

from seamline import Agent, File, HostedUse, Image
from seamline_anthropic import Anthropic
from seamline_bedrock import Bedrock
from seamline_google import Google
from seamline_ollama import Ollama
from seamline_openai import OpenAI
from support import chat_server as chat
from support import converse_server as converse
from support import gemini_server as gemini
from support import messages_server as messages
from support import ollama_server as ollama
from support import responses_server as responses
from support.clouds import anyio_backend, no_cloud  # noqa: F401
from support.documents import pdf
from support.kit import plugin

URL = "https://tides.example/"
BOTH = ("web_search", "code_execution")
HOSTED_TOOLS = {
    "openai:gpt-6-luna": BOTH,
    "openai:gpt-4.1": BOTH,
    "vllm:m": (),
    "anthropic:claude-opus-5": BOTH,
    "anthropic:claude-haiku-4-5": BOTH,
    "google:gemini-3.8-flash": BOTH,
    "vertex:gemini-2.5-flash": BOTH,
    f"bedrock:{converse.CLAUDE}": (),
    f"bedrock:{converse.NOVA}": BOTH,
    f"bedrock:{converse.LLAMA}": (),
    "ollama:fake": (),
}
ATTACHMENTS = [
    pdf("The roof leaks."),
    Image.from_bytes(b"\x89PNG\r\n\x1a\n"),
    File.from_bytes(b"RIFF\x00\xff", "audio/wav", "voice.wav"),
    File.from_bytes("a;b\n1;é".encode(), "text/csv", "Rechnung März.csv"),
    File.from_bytes(b"# Notes", "text/markdown", "notes.md"),
    File.from_bytes(b"PK\x03\x04\x00\xff", "application/zip"),
]
_numbers = itertools.count()


def from_responses(asked, thinks, words, calls):
    items = [responses.reasoning("Hm.")] * thinks
    if b'"web_search"}' in asked:
        sources = [{"type": "url", "url": URL}, {"type": "api", "name": "weather"}]
        items.append(responses.hosted("web_search_call", action={"type": "search", "sources": sources}))
    if b'"code_interpreter",' in asked:
        items.append(responses.hosted("code_interpreter_call", code="6 * 7", container_id="c", outputs=[]))
    items += [responses.message(words)] * bool(words)
    return responses.stream(*items, *[responses.call("fetch", "{}") for _ in range(calls)])


def from_chat(asked, thinks, words, calls):
    deltas = [chat.delta(reasoning_content="Hm.")] * thinks + [chat.delta(content=words)]
    return chat.stream(*deltas, *[chat.call_delta("fetch", "{}", index=index) for index in range(calls)])


def from_messages(asked, thinks, words, calls):
    blocks, use = [messages.thinking("Hm.")] * thinks, f"srvtoolu_{next(_numbers)}"
    source = None
    if b"web_search_2025" in asked:
        blocks.append(messages.hosted_use("web_search", {"query": "tides"}, use))
        if not calls:  # else its result would begin the next reply, which is another model's
            blocks.append(messages.hosted_result("web_search", [{"url": URL}], use))
            source = {"url": URL, "encrypted_index": "index"}
    elif b'"citations":{' in asked:
        source = {"document_index": 0, "document_title": ATTACHMENTS[0].name}
    if words:
        blocks.append(messages.cited(words, **source) if source else words)
    return messages.says(*blocks, *[messages.tool_use("fetch", {})] * calls)


def from_gemini(asked, thinks, words, calls):
    parts = [gemini.signed(gemini.thought("Hm."))] * thinks
    if b'"codeExecution"' in asked:
        parts += [gemini.signed({"executableCode": {"code": "6 * 7"}}), {"codeExecutionResult": {"output": "42"}}]
    grounding = {"webSearchQueries": ["tides"], "groundingChunks": [{"web": {"uri": URL}}]}
    ending = {"groundingMetadata": grounding} if b'"googleSearch"' in asked else {}
    return gemini.says(*parts, words, *[gemini.call("fetch", {}) for _ in range(calls)], **ending)


def from_converse(asked, thinks, words, calls):
    blocks = [converse.thinking("Hm.")] * thinks
    if b'{"name":"nova_code_interpreter"}' in asked:
        result = {"toolUseId": "tooluse_0", "type": "nova_code_interpreter_result"}
        blocks.append(converse.tool_use("nova_code_interpreter", {"snippet": "6 * 7"}, type="server_tool_use"))
        blocks.append(({"toolResult": result}, [{"toolResult": [{"text": "42"}]}]))
    return converse.says(*blocks, *[words] * bool(words), *[converse.tool_use("fetch", {})] * calls)


def from_ollama(asked, thinks, words, calls):
    deltas = [ollama.delta(thinking="Hm.")] * thinks + [ollama.delta(words)]
    return ollama.raw(*deltas, *[ollama.call_delta("fetch", {}, index) for index in range(calls)], ollama.done())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
async def test_a_session_goes_on_whichever_model_has_the_next_step(seed):
    chance = random.Random(seed)
    step = {}

    def serving(server, reply):
        def answer(request):
            words = chance.choice(["Seen.", "", " \n"]) if step["calls"] or chance.random() < 0.2 else "Done."
            return reply(request.body, chance.random() < 0.7, words, step["calls"])

        return stack.enter_context(server(*[answer] * 200))

    def fetch() -> list[File | Image | str]:
        """Get the evidence."""
        return chance.sample([*ATTACHMENTS, "Found."], chance.randrange(3))

    async def choose(request, call_next):
        if chance.random() < 0.6 or not step:
            step["model"] = chance.choice(list(HOSTED_TOOLS))
        step["calls"] = chance.choice([0, 0, 1, 2])
        settings = request.settings.replace(
            hosted_tools=[name for name in HOSTED_TOOLS[step["model"]] if chance.random() < 0.7],
            reasoning=chance.choice([None, "none", "low", "max"]),
            tool_choice="auto" if step["calls"] else chance.choice(["auto", "none"]),
        )
        return await call_next(request.replace(model=step["model"], settings=settings))

    with ExitStack() as stack:
        compatible = {"vllm": {"base_url": serving(chat.ChatServer, from_chat).base_url}}
        official = serving(responses.ResponsesServer, from_responses).base_url
        plugins = [
            plugin(wrap_model_call=choose),
            OpenAI(base_url=official, api="responses", api_key="k", services=compatible),
            Anthropic(base_url=serving(messages.MessagesServer, from_messages).url, api_key="k"),
            Google(base_url=serving(gemini.GeminiServer, from_gemini).url, api_key="k"),
            Bedrock(base_url=serving(converse.ConverseServer, from_converse).url, api_key="k"),
            Ollama(base_url=serving(ollama.OllamaServer, from_ollama).url),
        ]
        async with Agent("vllm:m", tools=[fetch], plugins=plugins, instructions="Be brief.") as agent:
            for _ in range(10):
                result = await agent.run(["Go.", *chance.sample(ATTACHMENTS, chance.randrange(3))], session_id="s")
                assert result.status == "completed"
    assert len({message.model for message in result.messages}) > 4
    assert any(isinstance(part, HostedUse) for message in result.messages for part in message.parts)
