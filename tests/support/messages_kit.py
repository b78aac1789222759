"""What the tests of the `anthropic` plugin share."""

import pytest

from seamline import Agent, RunFailed
from seamline.events import Notice
from seamline_anthropic import Anthropic


def echo(text: str = "nothing") -> str:
    """Say it back."""
    return text


def shout(text: str) -> str:
    """Say it loudly."""
    return text.upper()


def on(server, model="claude-opus-5", *, tools=(echo, shout), plugins=(), options=None, **more):
    provider = Anthropic(base_url=server.base_url, **(options or {}))
    return Agent(f"anthropic:{model}", tools=tools, plugins=[*plugins, provider], **more)


async def failure(agent, prompt="Go.", **options):
    """The result of a run that must fail."""
    with pytest.raises(RunFailed) as caught:
        await agent.run(prompt, **options)
    return caught.value.result


async def notices(agent, prompt="Go.", **options):
    """The texts of the notices in a run that must complete."""
    events = [event async for event in agent.stream(prompt, **options)]
    assert events[-1].result.status == "completed", events[-1].result.error
    return [event.data["text"] for event in events if isinstance(event, Notice)]


def blocks(body, kind):
    return [block for message in body["messages"] for block in message["content"] if block["type"] == kind]
