"""lovia. Its stores keep their default journal, since its write-ahead log takes no less CPU."""

from contextlib import asynccontextmanager

import lovia
from lovia.events import TextDelta
from lovia.providers.openai_chat import OpenAIChatProvider


@asynccontextmanager
async def start(job, step, on_delta):
    provider = OpenAIChatProvider("wire", base_url=job.url, api_key="unused")
    agent = lovia.Agent(name="agent", model=provider, tools=[lovia.tool(step)])
    session = lovia.SQLiteSession(job.store) if job.messages else None
    checkpointer = lovia.SQLiteCheckpointer(job.store) if job.store and not job.messages else None

    async def run(plan, run_id):
        if job.messages:
            return (await lovia.Runner.run(agent, plan, session=session, session_id=run_id)).output
        checkpoint = lovia.CheckpointOptions(checkpointer, run_id) if job.store else None
        if not job.stream:
            return (await lovia.Runner.run(agent, plan, max_turns=10**6, checkpoint=checkpoint)).output
        stream = lovia.Runner.stream(agent, plan)
        async for event in stream:
            if isinstance(event, TextDelta):
                on_delta(event.delta)
        return (await stream.result()).output

    yield run
