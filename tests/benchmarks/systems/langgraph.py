"""LangGraph, through LangChain's `create_agent`."""

from contextlib import asynccontextmanager, nullcontext

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def checkpointer(path):
    if not path:
        return nullcontext()
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    return AsyncSqliteSaver.from_conn_string(path)


@asynccontextmanager
async def start(job, step, on_delta):
    async def run(plan, run_id):
        given = {"messages": [("user", plan)]}, {"recursion_limit": 10**6, "configurable": {"thread_id": run_id}}
        if not job.stream:
            return (await agent.ainvoke(*given))["messages"][-1].content
        words = []
        async for message, _ in agent.astream(*given, stream_mode="messages"):
            if message.type != "tool":
                words.append(message.content)
                on_delta(message.content)
        return "".join(words)

    async with checkpointer(job.store) as saver:
        agent = create_agent(ChatOpenAI(model="wire", base_url=job.url, api_key="unused"), [step], checkpointer=saver)
        yield run
