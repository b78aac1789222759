"""Each wire format against a real server, which runs the default local model without sampling."""

import os
from pathlib import Path
from typing import Literal

import httpx
import platformdirs
import pytest
from pydantic import BaseModel

from seamline import Agent, RunFailed
from seamline.events import ArgumentsDelta, TextDelta
from seamline_anthropic import Anthropic
from seamline_ollama import Ollama
from seamline_openai import OpenAI
from support.kit import drain, plugin
from support.model_servers import CONTEXT, MODEL, llama_server, ollama_server
from support.programs import find

pytestmark = pytest.mark.slow
SETTINGS = {"temperature": 0, "max_tokens": 100}
QUESTION = "Read recipe.txt and tell me how long to bake."


@pytest.fixture
def anyio_backend():
    return "asyncio"


def model_file():
    cache = os.environ.get("SEAMLINE_MODEL_CACHE") or platformdirs.user_cache_path("seamline", False) / "models"
    pattern = "*granite-4.0-350m/*.gguf"
    if not any(Path(cache).glob(pattern)):
        Agent("local", settings={"max_tokens": 1}).run_sync("Hello.")
    return min(Path(cache).glob(pattern)).absolute()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    find("llama-server")  # before the model is fetched for nothing
    with llama_server(model_file(), tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    find("ollama")
    with ollama_server(model_file(), tmp_path_factory.mktemp("ollama")) as url:
        yield url


def ollama_agent(url):
    return Agent(f"ollama:{MODEL}", plugins=[Ollama(base_url=url, context_window=CONTEXT)], settings=SETTINGS)


@pytest.fixture(params=["chat", "responses", "messages", "native"])
def agent(request):
    if request.param == "native":
        return ollama_agent(request.getfixturevalue("ollama"))
    url = request.getfixturevalue("llama")
    if request.param == "messages":
        return Agent(f"anthropic:{MODEL}", plugins=[Anthropic(base_url=url, api_key="none")], settings=SETTINGS)
    return Agent(f"openai:{MODEL}", plugins=[OpenAI(api=request.param, base_url=f"{url}/v1")], settings=SETTINGS)


async def test_a_tool_runs_and_the_answer_comes_from_its_result(agent, tmp_path):
    (tmp_path / "recipe.txt").write_text("Bake the loaf for 47 minutes.")
    read = []

    def read_file(path: str) -> str:
        """Read a file."""
        read.append(Path(path).name)  # the model may make up a folder
        return (tmp_path / read[-1]).read_text()

    events = await drain(agent.clone(tools=[read_file], max_turns=3).stream(QUESTION))
    result = events[-1].result
    assert (result.status, read) == ("completed", ["recipe.txt"]), result.error
    assert "47" in result.output
    pieces = [event.text for event in events if isinstance(event, TextDelta)]
    assert len(pieces) > 1
    assert "".join(pieces).endswith(result.output)
    assert result.usage.requests == 2
    assert 200 < result.usage.input_tokens < 600
    assert 10 < result.usage.output_tokens < 200


async def test_a_conversation_that_outgrows_the_context_is_an_overflow(agent):
    """Only the whole is too long: a server that dropped old messages would answer."""
    async with agent.clone(settings={"temperature": 0, "max_tokens": 1}) as brief:
        first = await brief.run("word " * 100)
        with pytest.raises(RunFailed) as failed:
            await brief.run("word " * (CONTEXT - 100), session_id=first.session_id)
    assert first.status == "stopped"
    error = failed.value.result.exception
    assert (error.kind, error.retryable) == ("overflow", False), error


async def test_ollama_lists_describes_and_warms_a_model(ollama):
    async with Agent(f"ollama:{MODEL}", plugins=[Ollama(base_url=ollama, context_window=512)]) as agent:
        provider = (await agent.providers())["ollama"]
        assert await provider.list_models() == [f"{MODEL}:latest"]
        info = await provider.info(MODEL)
        assert (info.tools, info.images, info.reasoning, info.context_window) == (True, False, False, 512)
        await provider.warm(MODEL)
    loaded = httpx.get(f"{ollama}/api/ps", trust_env=False).json()["models"]
    assert [model["context_length"] for model in loaded] == [512]


class Paint(BaseModel):
    colour: Literal["teal", "ochre"]


async def test_ollama_is_held_to_a_forced_call_and_to_an_output_type(ollama):
    painted = []

    def paint(wall: Paint) -> None:
        """Paint the wall."""
        painted.append(wall)

    agent = ollama_agent(ollama)
    await agent.clone(tools=[paint], settings={**SETTINGS, "tool_choice": "paint"}, max_turns=1).run("Say hello.")
    assert [type(wall) for wall in painted] == [Paint]
    result = await agent.run("Say hello.", output_type=Paint)
    assert (type(result.output), result.usage.requests) == (Paint, 1)


async def test_ollama_shows_life_while_it_holds_a_call_back(ollama):
    signs = []

    async def watch(call_next):
        return await call_next(on_delta=signs.append)

    def read_file(path: str) -> str:
        """Read a file."""
        return "47 minutes."

    await ollama_agent(ollama).with_plugins(plugin(wrap_model_call=watch)).clone(tools=[read_file]).run(QUESTION)
    assert len([sign for sign in signs if isinstance(sign, ArgumentsDelta) and not sign.name]) > 5
