import os
import sys

import anyio
import pytest

from seamline import Agent, ConfigError
from seamline.testing import ScriptedModel, call
from seamline_budget import Budget, SqliteLedger
from seamline_memory import Memories, Memory
from seamline_subagents import Subagent, Subagents
from support.kit import results
from support.loopback import Server, json_reply


def opened(**options):
    return Memories.open(Agent(plugins=[Memory(**options)]))


def by_topic(texts):
    return [[float("cat" in text or "kitten" in text), float("car" in text), 0.1] for text in texts]


async def test_what_both_searches_find_comes_first():
    async def embedder(texts):
        return by_topic(texts)

    async with opened(embedder=embedder) as memories:
        await memories.archive(["grey car", "a kitten", "a big grey cat", "a car"])
        found = [item.text for item in await memories.recall("grey cats")]
        assert found[0] == "a big grey cat" and sorted(found[1:]) == ["a kitten", "grey car"]


async def test_a_text_is_embedded_once_for_each_embedder():
    seen = []

    def embedder(texts):
        seen.extend(texts)
        return by_topic(texts)

    for version in ("1", "1", "2"):
        async with opened(embedder=embedder, embedder_version=version) as memories:
            await memories.remember("a kitten")
            assert await memories.recall("cat")
    assert seen.count("a kitten") == 2


@pytest.mark.parametrize("embedder", [lambda t: 1 / 0, lambda t: [], lambda t: [[float("nan")]], lambda t: None])
async def test_keywords_still_work_when_the_embedder_fails(embedder, caplog):
    async with opened(embedder=embedder) as memories:
        await memories.archive(["a kitten"])
        assert len(await memories.recall("kitten")) == 1
    assert "keywords alone" in caplog.text


async def test_an_embedder_can_be_named_in_an_agent_file(tmp_path):
    (tmp_path / "flat_vectors.py").write_text("def embed(texts):\n    return [[1, 1] for _ in texts]\n")
    (tmp_path / "a.toml").write_text('[plugins.memory]\nembedder_function = "flat_vectors:embed"\n')
    async with Memories.open(Agent.from_file(tmp_path / "a.toml")) as memories:
        await memories.archive(["anything"])
        assert len(await memories.recall("unrelated")) == 1


async def test_a_providers_embeddings_are_counted_in_the_run(monkeypatch):
    def embeddings(request):
        body = request.json() if callable(request.json) else request.json
        data = [{"index": n, "embedding": vector} for n, vector in enumerate(by_topic(body["input"]))]
        return json_reply({"data": data, "usage": {"prompt_tokens": 100, "total_tokens": 100}})

    with Server(embeddings, embeddings) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        agent = Agent(ScriptedModel([call("recall", query="cat"), "Ok."]), plugins=[Memory(embedder="openai:small")])
        async with Memories.open(agent) as memories:
            await memories.archive(["a kitten", "a car"])
        result = await agent.run("Look.")
    assert results(result)[0].text.endswith(") a kitten") and result.usage.input_tokens == 220


@pytest.fixture
def embedding_server(monkeypatch):
    """Each request uses a million tokens."""

    def embeddings(request):
        body = request.json() if callable(request.json) else request.json
        data = [{"index": n, "embedding": vector} for n, vector in enumerate(by_topic(body["input"]))]
        return json_reply({"data": data, "usage": {"prompt_tokens": 1_000_000}})

    with Server(*[embeddings] * 10) as server:
        for service in ("OPENAI", "LLAMACPP"):
            monkeypatch.setenv(f"{service}_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        yield


FREE_MODEL = {"ScriptedModel": {"input": 0, "output": 0}}


def searching(times):
    return ScriptedModel([*[call("recall", query=f"cat {n}") for n in range(times)], "Ok."])


@pytest.mark.parametrize(
    ("embedder", "usd"),
    [("openai:text-embedding-3-small", 0.02), ("openai:mine", 3), ("llamacpp:any", 0), ("openai:unlisted", None)],
)
async def test_a_budget_prices_embeddings(embedding_server, embedder, usd):
    budget = Budget(max_usd=5, prices={**FREE_MODEL, "openai:mine": {"input": 3, "output": 0}})
    result = await Agent(searching(1), plugins=[Memory(embedder=embedder), budget]).run("Look.")
    assert (result.status, result.usage.cost_usd) == ("completed", pytest.approx(usd))
    (charge,) = [charge for charge in await SqliteLedger().charges("") if charge.model == embedder]
    assert (charge.usage.cost_usd, charge.unpriced) == (pytest.approx(usd or 0), usd is None)


@pytest.mark.parametrize("embedder", ["openai:mine", "openai:unlisted"])
async def test_a_dollar_limit_holds_with_embeddings(embedding_server, embedder):
    """The money goes to the embeddings if they have a price, and else to the model."""
    prices = {"ScriptedModel": {"input": 0, "output": 1}, "openai:mine": {"input": 1, "output": 0}}
    limit = 2.5 if embedder == "openai:mine" else 0.00003
    agent = Agent(searching(9), plugins=[Memory(embedder=embedder), Budget(max_usd=limit, prices=prices)])
    result = await agent.run("Look.")
    assert result.status == "stopped" and "max_usd" in result.stop_reason
    assert 1_000_000 < result.usage.input_tokens < 7_000_000


async def test_a_childs_embeddings_are_priced_once(embedding_server):
    prices = {**FREE_MODEL, "openai:mine": {"input": 3, "output": 0}}
    child = Agent(searching(1), plugins=[Memory(embedder="openai:mine"), Budget(prices=prices)])
    team = Subagents(agents={"finder": Subagent(agent=child, description="Finds.")})
    model = ScriptedModel([call("finder", task="Look."), "Ok."])
    result = await Agent(model, plugins=[team, "memory", Budget(prices=FREE_MODEL)]).run("Go.")
    assert result.usage.cost_usd == sum(charge.usage.cost_usd for charge in await SqliteLedger().charges("")) == 3


async def test_a_provider_without_embeddings_is_an_error_before_any_model_call():
    model = ScriptedModel([])
    with pytest.raises(ConfigError, match="No enabled provider makes embeddings"):
        await Agent(model, plugins=[Memory(embedder="anthropic:x")]).run("Hello.")
    assert not model.requests


@pytest.fixture
def minilm():
    import numpy as np

    if sys.version_info >= (3, 15):
        pytest.skip("onnxruntime has no wheels for this Python.")
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        weights, words = (hf_hub_download("Xenova/all-MiniLM-L6-v2", f) for f in ("onnx/model.onnx", "tokenizer.json"))
    except Exception as error:
        in_ci = os.environ.get("CI", "").lower() in ("true", "1")
        (pytest.fail if in_ci else pytest.skip)(f"The embedding model cannot be downloaded: {error}")
    tokenizer, session = Tokenizer.from_file(words).compile(), onnxruntime.InferenceSession(weights)

    def embed_one(text):
        encoding = tokenizer.encode(text)
        ids = np.array([encoding.ids[: sum(encoding.attention_mask)]], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, inputs)[0][0].mean(axis=0)

    return lambda texts: [embed_one(text) for text in texts]


PARAPHRASES = {
    "Which foods make her ill?": "The customer is allergic to peanuts and shellfish",
    "car trouble": "My vehicle broke down on the motorway",
    "When do we ship new versions?": "Releases go out every Tuesday morning",
    "pet's name": "Our dog is called Biscuit",
    "How much does he earn?": "His salary is sixty thousand a year",
    "holiday plans": "We are taking a vacation in Portugal this summer",
    "Who is the boss?": "The team reports to the engineering manager",
    "afraid of planes": "Flying makes me very anxious",
    "computer keeps freezing": "The laptop hangs several times a day",
    "favourite hot drink": "I always choose green tea over coffee",
}


@pytest.mark.slow
def test_a_real_model_finds_paraphrases_that_keywords_miss(minilm):
    async def hits(**options):
        async with opened(**options) as memories:
            await memories.archive(PARAPHRASES.values())
            found = {text: [item.text for item in await memories.recall(query)] for query, text in PARAPHRASES.items()}
        return sum(text in texts for text, texts in found.items()), sum(texts[:1] == [t] for t, texts in found.items())

    async def compare():
        return await hits(), await hits(embedder=minilm)

    keywords, (_, first) = anyio.run(compare)
    print(f"first with the model: {first} of {len(PARAPHRASES)}")
    assert keywords == (0, 0) and first >= 9


@pytest.mark.parametrize("own", [[], ["budget"]])
async def test_a_childs_embeddings_are_priced_once_by_its_parents_prices(embedding_server, own):
    child = Agent(searching(1), plugins=[Memory(embedder="openai:mine"), *own])
    team = Subagents(agents={"finder": Subagent(agent=child, description="Finds.")})
    budget = Budget(prices={**FREE_MODEL, "openai:mine": {"input": 3, "output": 0}})
    result = await Agent(ScriptedModel([call("finder", task="Look."), "Ok."]), plugins=[team, budget]).run("Go.")
    assert result.usage.cost_usd == sum(charge.usage.cost_usd for charge in await SqliteLedger().charges("")) == 3
