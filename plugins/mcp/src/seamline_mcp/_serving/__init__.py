"""An agent as a server. Each call is a run in the agent's journal."""

from __future__ import annotations

import json

from seamline import Finish, Message, Plugin, Run, hookimpl
from seamline_attachments import text_of


class ServedCall(Plugin):
    """Make the one tool call that the run's input names, through the gates and without a model."""

    @hookimpl(trylast=True)
    async def wrap_run(self, run: Run) -> Finish:
        call = json.loads((await run.accept_input()).text)
        result = await run.call_tool("call", call["tool"], call["arguments"])
        run.record("served", result.call_id)
        # The output guardrails then read what the client will, in files too.
        return Finish(await text_of(Message("tool", (result,))))
