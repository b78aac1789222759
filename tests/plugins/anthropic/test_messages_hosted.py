"""Against a hosted service, which costs money. Name the model, and set its service's key:

SEAMLINE_TEST_ANTHROPIC_MODEL=anthropic:claude-haiku-5-5 pytest tests/plugins/anthropic/test_messages_hosted.py
"""

import os
import struct
import uuid
import zlib

import pytest
from pydantic import BaseModel

from seamline import Agent, Image, RunFailed, tool
from seamline_anthropic import Anthropic

MODEL = os.environ.get("SEAMLINE_TEST_ANTHROPIC_MODEL", "")
KEY = os.environ.get("ANTHROPIC_API_KEY")  # read before the tests' environment is cleared
pytestmark = pytest.mark.skipif(
    not MODEL, reason="set SEAMLINE_TEST_ANTHROPIC_MODEL to a model to call a hosted service"
)


class Stock(BaseModel):
    crates: int


@tool(strict=True)
def crates(depot: str) -> int:
    """Count the crates in a depot."""
    return 4127


def hosted(**arguments):
    return Agent(MODEL, plugins=[Anthropic(api_key=KEY)], **arguments)


def test_a_thinking_model_calls_a_tool_and_gives_typed_output():
    agent = hosted(tools=[crates], output_type=Stock, settings={"reasoning": "high", "temperature": 0.5})
    assert agent.run_sync("How many crates are in the north depot?", session_id="s").output.crates == 4127
    assert agent.clone(instructions="Be exact.").run_sync("Add one.", session_id="s").output.crates == 4128


def test_a_second_turn_reads_the_cache():
    agent = hosted(instructions=f"{uuid.uuid4()} " + " ".join(f"Depot {n} is open." for n in range(1500)))
    agent.run_sync("Is depot 3 open?", session_id="s")
    assert agent.run_sync("And depot 4?", session_id="s").usage.cache_read_tokens > 4000


def test_an_image_is_seen():
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header, pixels = struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0), zlib.compress((b"\0" + b"\xff\0\0" * 64) * 64)
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + pixels) + chunk(b"IEND")
    assert "red" in hosted().run_sync(["Which colour is this?", Image.from_bytes(png)]).output.lower()


async def test_the_model_is_listed_with_its_context_window():
    prefix, _, name = MODEL.partition(":")
    async with hosted() as agent:
        provider = (await agent.providers())[prefix]
        assert any(listed.startswith(name) for listed in await provider.list_models())
        assert (await provider.info(name)).context_window


def test_a_wrong_key_is_an_authentication_error():
    wrong = Anthropic(services={MODEL.partition(":")[0]: {"api_key": "not-a-key"}})
    with pytest.raises(RunFailed) as caught:
        Agent(MODEL, plugins=[wrong]).run_sync("Hello.")
    assert caught.value.result.exception.kind == "authentication"
