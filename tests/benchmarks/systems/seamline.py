"""Seamline, with ten plugins that do nothing, on three seams each."""

from contextlib import asynccontextmanager

from seamline import Agent, Plugin, hookimpl
from seamline.events import TextDelta


class Idle(Plugin):
    @hookimpl
    async def transform_context(self, request): ...

    @hookimpl
    async def before_tool_call(self, call): ...

    @hookimpl
    async def turn_end(self, turn): ...


def idle_plugins():
    return [type(f"Idle{number}", (Idle,), {"__module__": __name__})() for number in range(10)]


@asynccontextmanager
async def start(job, step, on_delta):
    if job.api == "messages":
        from seamline_anthropic import Anthropic

        model, plugins = "anthropic:claude-opus-5", [Anthropic(base_url=job.url.removesuffix("/v1"))]
    else:
        from seamline_openai import OpenAI

        model, plugins = "openai:wire", [OpenAI(base_url=job.url, api=job.api, api_key="unused")]
    if job.store:
        from seamline_sqlite import Sqlite

        plugins.append(Sqlite(path=job.store))

    async def run(plan, run_id):
        if job.messages:
            return (await agent.run(plan, session_id=run_id)).output
        if not job.stream:
            return (await agent.run(plan, run_id=run_id)).output
        async for event in (stream := agent.stream(plan, run_id=run_id)):
            if isinstance(event, TextDelta):
                on_delta(event.text)
        return stream.result.output

    async with Agent(model, tools=[step], plugins=[*idle_plugins(), *plugins], max_turns=10**6) as agent:
        yield run
