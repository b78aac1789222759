"""Each service's address, key and quirks. The transport is a mock, so nothing leaves the process."""

import json
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from seamline import Agent, ConfigError, Embedder, Image, ModelError, ModelInfo, RunFailed, tool
from seamline_openai import OpenAI
from support import chat_server as chat
from support.loopback import json_reply
from support.openai_wire import Wire

pytestmark = pytest.mark.usefixtures("no_keys")
PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\n")
URLS = {
    "openai": "https://api.openai.com/v1/responses",
    "azure": "https://shop.example/openai/v1/responses",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
    "deepseek": "https://api.deepseek.com/v1/chat/completions",
    "openrouter": "https://openrouter.ai/api/v1/chat/completions",
    "groq": "https://api.groq.com/openai/v1/chat/completions",
    "mistral": "https://api.mistral.ai/v1/chat/completions",
    "xai": "https://api.x.ai/v1/chat/completions",
    "zai": "https://api.z.ai/api/paas/v4/chat/completions",
    "minimax": "https://api.minimax.io/v1/chat/completions",
    "moonshot": "https://api.moonshot.ai/v1/chat/completions",
    "vllm": "http://127.0.0.1:8000/v1/chat/completions",
    "lmstudio": "http://127.0.0.1:1234/v1/chat/completions",
    "llamacpp": "http://127.0.0.1:8080/v1/chat/completions",
    "mlx": "http://127.0.0.1:8080/v1/chat/completions",
}


@pytest.fixture(autouse=True)
def keys(no_keys, monkeypatch):
    for prefix in URLS:
        monkeypatch.setenv(
            "AZURE_OPENAI_API_KEY" if prefix == "azure" else f"{prefix.upper()}_API_KEY", f"key-{prefix}"
        )
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://shop.example/")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-openai")


def echo(text: str = "nothing") -> str:
    """Say it back."""
    return text


def look() -> Image:
    """Take a picture."""
    return PNG


def test_every_prefix_enables_the_plugin():
    listed = {point.name for point in entry_points(group="seamline.models") if point.module == "seamline_openai"}
    assert listed == URLS.keys()
    assert "openai" in Agent("groq:m").plugins


@pytest.mark.parametrize("prefix", URLS)
def test_a_service_gets_its_own_key_and_no_other(prefix):
    (wire := Wire()).send(f"{prefix}:m")
    [request] = wire.requests
    secrets = {name: value for name, value in request.headers.items() if "key-" in value or "org-" in value}
    expected = {"api-key": "key-azure"} if prefix == "azure" else {"authorization": f"Bearer key-{prefix}"}
    assert request.url == URLS[prefix]
    assert secrets == expected | ({"openai-organization": "org-openai"} if prefix == "openai" else {})


@pytest.mark.parametrize(
    ("prefix", "row", "key"),
    [
        ("openai", {"base_url": "https://api.openai.com.example/v1"}, None),
        ("openai", {"base_url": "http://api.openai.com/v1"}, None),
        ("openai", {"base_url": "https://eu.api.openai.com/v1"}, "Bearer key-openai"),
        ("groq", {"base_url": "https://proxy.example"}, None),
        ("groq", {"base_url": "https://proxy.example", "key_variable": "GROQ_API_KEY"}, "Bearer key-groq"),
        ("acme", {"base_url": "https://acme.example", "like": "groq"}, None),
        ("azure", {"api_key": lambda: "token"}, "Bearer token"),
    ],
)
def test_a_key_follows_a_moved_service_only_when_told_to(prefix, row, key):
    (wire := Wire(services={prefix: row})).send(f"{prefix}:m")
    assert wire.requests[0].headers.get("authorization") == key


@pytest.mark.parametrize(("model", "variable"), [("groq:m", "GROQ_API_KEY"), ("azure:m", "AZURE_OPENAI_ENDPOINT")])
def test_a_missing_variable_is_named(monkeypatch, model, variable):
    monkeypatch.delenv(variable)
    with pytest.raises(ConfigError, match=variable):
        Wire().send(model)


def test_a_row_in_the_agent_file_adds_a_service(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_KEY", "acme-0123456789")
    with chat.ChatServer(chat.says("Hi."), key="acme-0123456789") as server:
        (tmp_path / "agent.toml").write_text(f"""
            model = "acme:small-1"
            settings = {{ seed = 1, temperature = 0.5, max_tokens = 900 }}
            [plugins.openai.services.acme]
            base_url = "{server.base_url}"
            api_key = "${{ACME_KEY}}"
            rejects = ["seed"]
            models."small-*".max_output_tokens = 100
        """)
        agent = Agent.from_file(tmp_path / "agent.toml")
        assert agent.run_sync("Go.").output == "Hi."
    [body] = server.bodies
    assert (body["temperature"], body["max_tokens"], "seed" in body) == (0.5, 100, False)
    assert "0123456789" not in str(agent.describe())


@pytest.mark.parametrize(
    ("services", "words"),
    [
        ({"acme": {}}, "needs a base_url"),
        ({"a:b": {"base_url": "http://a.example"}}, "cannot be a prefix"),
        ({"groq": {"like": "grok"}}, "none of openai"),
        ({"groq": {"context_widow": 1}}, "context_window"),
    ],
)
def test_a_bad_row_is_explained(services, words):
    with pytest.raises(ConfigError, match=words):
        OpenAI(services=services)


LOW = {"effort": "low", "summary": "auto"}
ALL = {"temperature": 0.5, "seed": 1, "stop": ["x"], "max_tokens": 99}


@pytest.mark.parametrize(
    ("model", "settings", "expected"),
    [
        ("openai:gpt-6-luna", ALL, {"temperature": None, "seed": None, "stop": None, "max_output_tokens": 99}),
        ("openai:gpt-6-luna", {**ALL, "reasoning": "none"}, {"temperature": 0.5, "reasoning": {"effort": "none"}}),
        ("openai:gpt-6.2-sol", {**ALL, "reasoning": "none"}, {"temperature": None, "reasoning": LOW}),
        ("openai:gpt-4.1", {**ALL, "reasoning": "high"}, {"temperature": 0.5, "reasoning": None}),
        (
            "openai:gpt-6-luna",
            {"extra": {"reasoning": {"mode": "pro"}}},
            {"reasoning": {"summary": "auto", "mode": "pro"}},
        ),
        ("mistral:m", ALL, {"random_seed": 1, "seed": None, "stream_options": None, "stop": ["x"]}),
        ("deepseek:m", {**ALL, "reasoning": "none"}, {"max_tokens": 99, "thinking": {"type": "disabled"}}),
        ("openrouter:m", {"reasoning": "low"}, {"reasoning": {"effort": "low"}, "reasoning_effort": None}),
        ("minimax:m", {"tool_choice": "none"}, {"reasoning_split": True, "tools": None, "tool_choice": None}),
        ("xai:grok-4.7", ALL, {"stop": None, "temperature": 0.5}),
    ],
)
def test_settings_are_translated_and_rejected_ones_are_not_sent(model, settings, expected):
    body = Wire().send(model, tools=[echo], settings=settings)
    assert {name: body.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("model", "row", "choice", "words"),
    [
        ("openai:gpt-6.2-sol", {"api": "chat"}, "auto", 'api = "responses"'),
        ("openai:m", {"tools": False}, "auto", "cannot call tools"),
        ("minimax:m", {}, "required", "cannot be forced"),
        ("deepseek:deepseek-v4-pro", {}, "echo", "while it reasons"),
    ],
)
def test_a_known_impossibility_fails_before_the_request(model, row, choice, words):
    wire = Wire(services={model.partition(":")[0]: row})
    with pytest.raises(RunFailed, match=words) as caught:
        wire.send(model, tools=[echo], settings={"tool_choice": choice})
    assert (caught.value.__cause__.kind, wire.requests) == ("unsupported", [])


def test_a_server_without_named_choices_is_offered_that_tool_alone():
    body = Wire().send("llamacpp:m", tools=[echo, look], settings={"tool_choice": "look"})
    assert (body["tool_choice"], [tool["function"]["name"] for tool in body["tools"]]) == ("required", ["look"])


def test_extra_tools_join_the_agents_own():
    body = Wire().send("openai:m", tools=[echo], settings={"extra": {"tools": [{"type": "web_search"}]}})
    assert [tool["type"] for tool in body["tools"]] == ["function", "web_search"]


@pytest.mark.parametrize(
    ("model", "tools", "sent"),
    [("openai:m", [echo], True), ("vllm:m", [echo], False), ("vllm:m", [], True), ("deepseek:m", [], False)],
)
def test_a_schema_is_sent_only_where_it_does_no_harm(model, tools, sent):
    body = Wire().send(model, tools=tools, output_type=int)
    assert bool(body.keys() & {"text", "response_format"}) == sent


class Cat(BaseModel):
    kind: Literal["cat"]
    friends: list["Cat"] = Field(default_factory=list)


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str = Field("Rex", min_length=1)


@dataclass
class Home:
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    guest: Annotated[Dog, Field(description="Who visits.")]
    note: str | None = None


@pytest.mark.parametrize(
    ("hint", "strict"), [(Home, True), (set[int], True), (dict[str, int], False), (tuple[int, str], False)]
)
def test_a_schema_is_made_strict_where_that_keeps_its_meaning(hint, strict):
    def keep(value: hint, times: int = 2) -> None:
        """Keep it."""

    [sent] = Wire().send("openai:m", tools=[tool(strict=True)(keep)])["tools"]
    assert sent["strict"] == strict
    if strict:
        chat.check_strict(sent["parameters"])
        assert sent["parameters"]["properties"]["times"]["description"] == "(default: 2)"
    else:
        assert sent["parameters"] == Wire().send("openai:m", tools=[keep])["tools"][0]["parameters"]


def continued_on(model):
    """The request to `model` in a session where another model called a tool and saw its picture."""
    wire = Wire(chat.calls(("look", {}), ("echo", {})))
    agent = wire.agent("vllm:m", tools=[echo, look], instructions="Be brief.")
    agent.run_sync("Go.", session_id="s")
    agent.clone(model=model).run_sync("More.", session_id="s")
    return json.loads(wire.requests[-1].content)["messages"]


def test_another_models_history_takes_the_form_that_a_service_demands():
    assert continued_on("deepseek:m")[2]["reasoning_content"] == ""
    assert ["extra_content" in call for call in continued_on("gemini:m")[2]["tool_calls"]] == [True, False]
    assert [message["role"] for message in continued_on("mistral:m")[4:7]] == ["tool", "assistant", "user"]
    marked = ["cache_control" in str(message) for message in continued_on("openrouter:anthropic/claude")]
    assert marked == [True, *[False] * 6, True]


@pytest.mark.parametrize(
    ("reply", "kind", "retryable"),
    [
        (json_reply([{"error": {"code": 400, "message": "API key not valid."}}], 400), "authentication", False),
        (
            chat.raw(chat.event({"error": {"type": "invalid_request_error", "code": "tool_use_failed"}})),
            "rejected",
            True,
        ),
        (json_reply({"base_resp": {"status_code": 2013, "status_msg": "bad params"}}), "rejected", False),
    ],
)
def test_a_services_own_errors_are_typed(reply, kind, retryable):
    with pytest.raises(RunFailed) as caught:
        Wire(reply).send("vllm:m")
    assert (caught.value.__cause__.kind, caught.value.__cause__.retryable) == (kind, retryable)


async def test_info_says_yes_no_or_unknown():
    listing = json_reply({"data": [{"id": "a", "max_model_len": 4096}, {"id": "b"}]})
    wire = Wire(listing, json_reply({}, 500), services={"groq": {"context_window": 9}, "xai": {"enabled": False}})
    async with wire.agent("openai:m") as agent:
        providers = await agent.providers()
        known = await providers["openai"].info("gpt-4.1")
        assert (known.tools, known.reasoning, known.context_window) == (True, False, 1_000_000)
        assert await providers["openai"].info("new") == ModelInfo(capped_hosted_tools=("web_search", "code_execution"))
        asked = [("vllm", "a"), ("vllm", "b"), ("groq", "a"), ("mistral", "a")]
        assert [(await providers[at].info(name)).context_window for at, name in asked] == [4096, None, 9, None]
    assert len(wire.requests) == 2
    assert "xai" not in providers


async def test_only_a_local_model_is_warmed_up():
    async with (wire := Wire()).agent("openai:m") as agent:
        for prefix in ("openai", "lmstudio"):
            await (await agent.providers())[prefix].warm("m")
    assert [request.url for request in wire.requests] == [URLS["lmstudio"]]


async def embed(wire, texts, **options):
    async with wire.agent("openai:m") as agent:
        provider = (await agent.providers())["openai"]
        assert isinstance(provider, Embedder)
        return await provider.embed("small", texts, **options)


async def test_texts_are_embedded_in_batches_and_in_order():
    def backwards(body):
        assert (body["model"], body["dimensions"]) == ("small", 1)
        data = [{"index": index, "embedding": [float(text)]} for index, text in enumerate(body["input"])]
        return json_reply({"data": data[::-1], "usage": {"prompt_tokens": len(data)}})

    made = await embed(Wire(backwards, backwards), [str(number) for number in range(100)], dimensions=1)
    assert made.vectors == [[number] for number in range(100)]
    assert (made.usage.input_tokens, made.usage.requests) == (100, 2)
    assert (await embed(Wire(), [])).vectors == []


@pytest.mark.parametrize("vectors", [[[1]], [[1], [1, 2]], [[1], ["x"]], [[1], [float("nan")]], [[1], None]])
async def test_bad_embeddings_are_refused(vectors):
    with pytest.raises(ModelError, match="2 vectors"):
        await embed(Wire(json_reply({"data": [{"embedding": vector} for vector in vectors]})), ["a", "b"])


@pytest.mark.parametrize("texts", ["one text", ["a", " "]])
async def test_bad_texts_are_refused_before_the_request(texts):
    with pytest.raises(ConfigError, match="list of texts"):
        await embed(Wire(), texts)
