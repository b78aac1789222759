"""Agno. With a store, it is asked for a checkpoint after each batch of calls: by default it writes only at the end."""

from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.models.openai import OpenAIChat


@asynccontextmanager
async def start(job, step, on_delta):
    durable = {}
    if job.store:
        from agno.db.sqlite import SqliteDb

        durable = {"db": SqliteDb(db_file=job.store), "checkpoint": "tool-batch"}
    model = OpenAIChat(id="wire", base_url=job.url, api_key="unused")
    agent = Agent(model=model, tools=[step], telemetry=False, **durable)

    async def run(plan, run_id):
        if not job.stream:
            return (await agent.arun(plan, session_id=run_id)).content
        words = []
        async for event in agent.arun(plan, session_id=run_id, stream=True):
            if event.event == "RunContent" and event.content:
                words.append(event.content)
                on_delta(event.content)
        return "".join(words)

    yield run
