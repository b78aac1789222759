from seamline import Agent, Run
from seamline.testing import ScriptedModel, call
from seamline_secrets import Secret, Secrets
from support.kit import drain, entries, plugin

VALUE = "tok_9fQ2xLmV7rTzK4"


async def test_a_value_that_an_unlisted_tool_finds_reaches_no_event_wrapper_or_entry():
    seen = []

    def read(run: Run):
        run.progress(VALUE)
        run.record("found", VALUE)
        return VALUE

    async def review(run, call_next):
        seen.append(await call_next())
        await run.ask("show", "Show it?")

    secrets = Secrets(vault={"token": Secret(value=VALUE, tools=["read_other"])})
    agent = Agent(ScriptedModel([call("read")]), tools=[read], plugins=[secrets, plugin(wrap_tool_call=review)])
    events = await drain(agent.stream("go"))
    assert (events[-1].result.status, seen[0].text) == ("paused", "__secret_token__")
    assert VALUE not in repr([events, await entries(agent, events[-1].result)])
