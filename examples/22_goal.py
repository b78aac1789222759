"""A todo list, and a goal that sends the model back to work until your check agrees.

The model is scripted, unless SEAMLINE_MODEL names a real one.

Shows: todo
Prints: Packed: ['flask', 'mug']
Prints: The goal is met.
"""

import os

import anyio

from seamline import Agent
from seamline.testing import ScriptedModel, call
from seamline_todo import Plan, Todo

box: list[str] = []


def pack(item: str) -> str:
    """Put an item in the box."""
    box.append(item)
    return "Packed."


todo = Todo(
    goal="The flask and the mug are packed.", check=lambda run: {"flask", "mug"} <= set(box), max_continuations=2
)
scripted = ScriptedModel(
    [
        [call("todo_write", todos=[{"content": "Pack the box", "status": "in_progress"}]), call("pack", item="flask")],
        "That will do.",  # but the goal is open, so the run continues
        [call("pack", item="mug"), call("todo_write", todos=[{"content": "Pack the box", "status": "completed"}])],
        call("goal_update", status="met", note="Both are in the box."),
        "All packed.",
    ]
)
agent = Agent(os.environ.get("SEAMLINE_MODEL") or scripted, tools=[pack], plugins=[todo])

result = agent.run_sync("Pack the order.")
plan = anyio.run(Plan.read, agent, result.session_id)
print(result, f"Packed: {box}", f"The goal is {plan.goal.status}.", sep="\n")
