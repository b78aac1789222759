"""pydantic-ai. It has no store of its own."""

from contextlib import asynccontextmanager

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


@asynccontextmanager
async def start(job, step, on_delta):
    agent = Agent(OpenAIChatModel("wire", provider=OpenAIProvider(base_url=job.url, api_key="unused")), tools=[step])

    async def run(plan, run_id):
        if not job.stream:
            return (await agent.run(plan, usage_limits=UsageLimits(request_limit=None))).output
        async with agent.run_stream(plan) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                on_delta(text)
            return await result.get_output()

    yield run
