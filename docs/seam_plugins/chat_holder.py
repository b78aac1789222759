from seamline import Agent, Finish, Plugin, hookimpl
from seamline_frontend import Holder

EXPERT = Agent(name="expert", plugins=["todo"])


class AlwaysTheExpert(Plugin):
    """Pass each message to an expert, whose todo list the front ends then show."""

    @hookimpl
    async def wrap_run(self, run):
        child = await run.spawn("answer", EXPERT, await run.accept_input(), session="expert", foreground=True)
        return Finish((await child.wait()).output)

    @hookimpl(optional=True)
    def chat_holder(self):
        return Holder(EXPERT, session="expert")
