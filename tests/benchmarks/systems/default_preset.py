"""Seamline's `default` preset, with its workspace tools, retries, budget and compaction. It takes part in the chat."""

from contextlib import asynccontextmanager
from pathlib import Path

from seamline import Agent

AGENT_FILE = """
preset = "default"
model = "openai:wire"

[plugins.openai]
base_url = "{url}"
api = "chat"
api_key = "unused"
"""


@asynccontextmanager
async def start(job, step, on_delta):
    path = Path("agent.toml")  # the sample's own folder is both the current one and the home
    path.write_text(AGENT_FILE.format(url=job.url))

    async def send(plan, session_id):
        return (await agent.run(plan, session_id=session_id)).output

    async with Agent.from_file(path, tools=[step]) as agent:
        yield send
