"""Opt-in, since it spends money: SEAMLINE_TEST_OPENAI_MODELS="openai:gpt-6-luna groq:MODEL", with their keys set.

SEAMLINE_TEST_EMBEDDING_MODELS lists embedding models in the same way.
"""

import os
from dataclasses import dataclass

import pytest

from seamline import Agent, tool

ENVIRONMENT = dict(os.environ)  # before the fixtures hide the keys


def models(variable):
    unset = pytest.param("", marks=pytest.mark.skip(reason=f"{variable} names no hosted model"))
    return pytest.mark.parametrize("model", ENVIRONMENT.get(variable, "").split() or [unset])


@pytest.fixture(autouse=True)
def real_keys(private_home, monkeypatch):
    for name, value in ENVIRONMENT.items():
        if name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.setenv(name, value)


@tool(strict=True)
def stock(item: str) -> int:
    """How many of an item are in stock."""
    return 4817


@dataclass
class Count:
    in_stock: int


@models("SEAMLINE_TEST_OPENAI_MODELS")
def test_a_conversation_with_a_tool_and_typed_output(model):
    agent = Agent(model, tools=[stock], max_turns=5)
    first = agent.run_sync("How many bolts are in stock? Use the tool.")
    assert "4817" in first.output.replace(",", "")
    assert first.usage.input_tokens > 0
    assert agent.run_sync("Say it again.", session_id=first.session_id, output_type=Count).output == Count(4817)


@models("SEAMLINE_TEST_EMBEDDING_MODELS")
async def test_like_texts_get_like_vectors(model):
    prefix, _, name = model.partition(":")
    async with Agent(model) as agent:
        made = await (await agent.providers())[prefix].embed(name, ["a cat", "a kitten", "a tax return"])
    near, far = (sum(a * b for a, b in zip(made.vectors[0], other, strict=True)) for other in made.vectors[1:])
    assert near > far
