"""The real default model, fetched on first use into the user's model cache."""

import os
from pathlib import Path

import platformdirs
import pytest
from pydantic import BaseModel

from seamline import Agent, tool

pytestmark = pytest.mark.slow


@pytest.fixture
def anyio_backend():
    return "asyncio"


@tool
def read_file(path: str) -> str:
    """Read a file."""
    return {"recipe.txt": "Bake the loaf for 40 minutes."}.get(path, "No such file.")


class Baking(BaseModel):
    minutes: int


def calls(result):
    return [(call.name, call.arguments) for message in result.messages for call in message.calls]


async def test_it_calls_a_tool_and_answers_from_the_result(caplog):
    async with Agent("local", tools=[read_file]) as agent:
        read = await agent.run("Read recipe.txt and tell me how long to bake.")
    assert calls(read) == [("read_file", {"path": "recipe.txt"})]
    assert "40" in read.output
    assert caplog.text.count("only a demonstration") == 1


async def test_it_gives_typed_output_after_a_call():
    result = await Agent("local", tools=[read_file]).run("Read recipe.txt: how long do I bake?", output_type=Baking)
    assert result.output == Baking(minutes=40)


async def test_a_gguf_file_calls_tools_through_its_own_template(tmp_path, caplog):
    await Agent("local").run("Say hello.")
    cache = Path(os.environ.get("SEAMLINE_MODEL_CACHE") or platformdirs.user_cache_path("seamline") / "models")
    (tmp_path / "own.gguf").symlink_to(next(cache.glob("*granite-4.0-350m/model.gguf")))
    caplog.clear()
    agent = Agent(f"local:{tmp_path / 'own.gguf'}", tools=[read_file], settings={"temperature": 0, "max_tokens": 80})
    result = await agent.run("Read recipe.txt and tell me how long to bake.")
    assert calls(result) == [("read_file", {"path": "recipe.txt"})]
    assert "40" in result.output
    assert "demonstration" not in caplog.text


@pytest.mark.xfail(reason="with read_file as its only tool, the default model sometimes calls it for this question")
async def test_it_answers_a_plain_question_without_a_tool():
    result = await Agent("local", tools=[read_file]).run("What is the capital of Italy?", max_turns=1)
    assert calls(result) == []
    assert "Rome" in result.output
