"""The OpenAI Agents SDK. Its store is a session, which is written at each turn."""

from contextlib import asynccontextmanager

import agents
from openai import AsyncOpenAI


@asynccontextmanager
async def start(job, step, on_delta):
    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel("wire", AsyncOpenAI(base_url=job.url, api_key="unused"))
    agent = agents.Agent(name="agent", model=model, tools=[agents.function_tool(step)])

    async def run(plan, run_id):
        session = agents.SQLiteSession(run_id, job.store) if job.store else None
        if not job.stream:
            return (await agents.Runner.run(agent, plan, max_turns=10**6, session=session)).final_output
        result = agents.Runner.run_streamed(agent, plan)
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                on_delta(event.data.delta)
        return result.final_output

    yield run
