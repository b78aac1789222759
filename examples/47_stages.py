"""A task goes through stages. Each allows its own tools, and the run cannot end before the last.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Prints: Denied by Stages: publish belongs to a later stage, and this is 'draft'
Prints: completed at the stage done
"""

import os

from seamline import Agent, Continue, Deny, Plugin, Run, ToolCall, Turn, hookimpl, tool
from seamline.testing import ScriptedModel, call

STAGES = ["draft", "review", "publish", "done"]
tools = [tool(lambda: "Done.", name=stage, description=f"Do the stage '{stage}'.") for stage in STAGES[:-1]]


def stage_of(run: Run) -> str:
    return run.state.get("details", {}).get("stage", STAGES[0])  # state outlasts a pause or a crash


class Stages(Plugin):
    """Keep a task's stages in order."""

    @hookimpl
    def before_tool_call(self, run: Run, call: ToolCall) -> Deny | None:
        if call.name in STAGES[STAGES.index(stage_of(run)) + 1 :]:
            return Deny(f"{call.name} belongs to a later stage, and this is '{stage_of(run)}'")
        return None

    @hookimpl
    def turn_end(self, run: Run, turn: Turn) -> Continue | None:
        stage = stage_of(run)
        if any(result.name == stage and not result.is_error for result in turn.results):
            stage = STAGES[STAGES.index(stage) + 1]
            run.state["details"] = {"stage": stage}  # the run's result has this
            run.emit("stage", {"text": f"Stage: {stage}"})  # front ends show this
        if not turn.results and stage != "done":
            return Continue(f"The task is at the stage '{stage}'. Go on.")
        return None


scripted = ScriptedModel([call("publish"), call("draft"), "Finished?", call("review"), call("publish"), "It is out."])
result = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=tools, plugins=[Stages()]).run_sync("Post the news.")
print(*[message.text for message in result.messages if message.is_error])
print(result.status, "at the stage", result.details["Stages"]["stage"])
