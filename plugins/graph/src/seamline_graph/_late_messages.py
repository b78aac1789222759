"""Answering the steering that came after the last agent node.

That node's agent answers, from its own conversation. No node runs again, since a function may have had effects.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from seamline import Agent, Message, Run, RunResult
from seamline.journal import fold
from seamline_graph._conversation import Conversation
from seamline_graph._parts import WorkflowError

NOTICE = (
    "[Automatic notice, not from the user] The workflow has used your answer, and has ended. "
    "Reply to what the user has written since. Do not repeat what your tools have done already."
)


@dataclass(frozen=True)
class Speaker:
    """An agent node that has answered. One whose answer was cached has no session, and `said` stands in for it."""

    node: str
    agent: Agent[Any]
    session_id: str = ""
    said: tuple[Message, ...] = ()
    session_name: str | None = None  # if it keeps its session for the whole conversation
    on_answer: Callable[[RunResult[Any]], None] | None = None


@dataclass
class Speakers:
    """By where each visit stands in the graph, so that which was last does not depend on timing."""

    by_rank: dict[tuple[Any, ...], Speaker] = field(default_factory=dict)

    @property
    def last(self) -> Speaker | None:
        return self.by_rank[max(self.by_rank)] if self.by_rank else None


async def answers_to_late_messages(run: Run, conversation: Conversation, speaker: Speaker) -> list[str]:
    """One for each time that messages were left over. A resumed run rejoins the children that it began."""
    answers: list[str] = []
    session_id = speaker.session_id
    while True:
        if len(answers) == run.state.get("late answers", 0):
            if not await conversation.unread():
                return answers
            run.state["late answers"] = len(answers) + 1
            run.state["steered before"] = run.state.get("steered", 0)  # the child is given only those that follow
        history = speaker.said
        if session_id and not speaker.session_name:
            history = tuple(fold(await run.entries(session_id)).view)
        agent = speaker.agent if speaker.agent.output_type is None else speaker.agent.clone(output_type=None)
        key = f"late answer {len(answers) + 1}"
        child = await run.spawn(key, agent, NOTICE, history=history, resume=True, session=speaker.session_name)
        result = await child.wait()
        if result.status == "cancelled":
            return answers
        if result.status != "completed":
            cause = result.error or result.stop_reason
            problem = f"Node '{speaker.node}' gave no answer to a message sent during the run: {cause}"
            raise WorkflowError(problem) from result.exception
        if speaker.on_answer:
            speaker.on_answer(result)
        answers.append(str(result.output))
        session_id = result.session_id
