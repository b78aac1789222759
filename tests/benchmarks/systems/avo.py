"""avo. It takes a checkpoint at each step only if it has a store.

It sits out the chat, since its runtime takes no session, and the deltas, since 0.7.4 fails to open a stream with httpx.
"""

from contextlib import asynccontextmanager

import avo
from avo.providers.openai_compatible import OpenAICompatibleConfig, OpenAICompatibleProvider
from pydantic import BaseModel


class Arguments(BaseModel):
    n: int


@asynccontextmanager
async def start(job, step, on_delta):
    variables = {"AVO_OPENAI_BASE_URL": job.url, "AVO_OPENAI_API_KEY": "unused"}
    config = OpenAICompatibleConfig.from_avo_env(variables, fallback_model="wire")

    async def take_step(arguments):
        return await step(arguments.n)

    tool = avo.FunctionTool(name="step", description=step.__doc__, arguments_model=Arguments, function=take_step)
    options = {
        "provider": OpenAICompatibleProvider(config),
        "tools": [tool],
        "policy": avo.LoopPolicy(max_steps=10**6, checkpoint_every_step=bool(job.store)),
        "approval_callback": lambda call: True,
    }
    if job.store:
        from avo.storage.sqlite import SQLiteEventStore

        options["event_store"] = SQLiteEventStore(job.store)

    async def run(plan, run_id):
        runtime = avo.AgentRuntime(**options)  # one runtime would make the runs wait for each other
        result = await runtime.run(plan, run_id=run_id)
        return result.output or f"{result.stop_reason}: {result.error}"

    yield run
