"""The plugin: its tools, and the decision to keep a run going."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, Self

import anyio
from pydantic import Field, StringConstraints, model_validator

from seamline import (
    Agent,
    Call,
    CallNext,
    Continue,
    Plugin,
    Run,
    Stop,
    Tool,
    ToolError,
    Turn,
    UnknownOutcome,
    events,
    hookimpl,
    import_object,
    tool,
)
from seamline.journal import fold
from seamline_todo._goal import MAX_GOAL_CHARS, current_goal, revise
from seamline_todo._items import checklist, current_items, open_items, show, todo_write

_HOW_TO_END = 'Call goal_update with status "met" once it is, or "blocked" if you cannot go on.'


class Todo(Plugin):
    """Keep a durable todo list, and keep a run going until its goal is met."""

    goal: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_GOAL_CHARS)] = ""
    """What each run must achieve. The model cannot reword or drop it."""
    check: Callable[[Run], Any] | str | None = None
    """Judges the claim that `goal` is met: True accepts it, and a text says what is missing. Or its import path."""
    max_continuations: int = Field(10, ge=0)
    """How often a run is sent back to an unmet goal before it is stopped."""
    goals: bool = True
    """With False there is only the list, and no `goal_update` tool."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.goal and not self.goals:
            raise ValueError("a goal needs goals = true")
        return self

    @hookimpl
    def tools(self, run: Run) -> list[Tool[..., Any]]:
        self._checker(run)  # a wrong import path fails before the first model call
        return [todo_write, self.goal_update] if self.goals else [todo_write]

    @hookimpl
    async def wrap_run(self, run: Run, call_next: CallNext) -> Any:
        if run.is_act:  # no model works on the goal in it
            return await call_next()
        if run.state.pop("stopped", False):  # whoever resumes wants another try
            run.state["continued"] = []
            if (goal := current_goal(run)) and goal.status == "blocked":
                revise(run, goal.text, "active", owner=goal.owner, by="user")
        if run.state.get("goal") != self.goal:
            run.state["goal"] = self.goal
            self._adopt_goal(run)
        if unfinished := open_items(items := current_items(run)):
            show(run, items, unfinished)
        return await call_next()

    def _adopt_goal(self, run: Run) -> None:
        old = current_goal(run)
        if self.goal:
            revise(run, self.goal, "active", owner="user", by="user")
            run.add_message(f"Work until this goal is met: {self.goal}\n{_HOW_TO_END}")
        elif old and old.status in ("active", "blocked") and (old.owner == "user" or not self.goals):
            revise(run, old.text, "dropped", owner=old.owner, by="user")
            run.add_message(f"This is no longer a goal: {old.text}")

    @tool(effects=(), replay="idempotent", parallel=False)
    async def goal_update(
        self, run: Run, status: Literal["active", "met", "blocked", "dropped"], note: str = "", goal: str = ""
    ) -> str:
        """Report on the goal. While one is active you are kept working, so set one only if asked to persist.

        Args:
            note: The evidence that it is met, what blocks it, or why it changes.
            goal: With "active", a new or reworded goal.
        """
        old, text, note = current_goal(run), goal.strip(), note.strip()
        if max(len(text), len(note)) > MAX_GOAL_CHARS:
            raise ToolError(f"A goal and a note each take up to {MAX_GOAL_CHARS:,} characters. Shorten the text.")
        if status == "blocked" and not note:
            raise ToolError("Say in `note` what blocks the goal.")
        if self.goal:
            if status == "dropped" or (status == "active" and text not in ("", self.goal)):
                raise ToolError(f"Only the user can change or drop this goal: {self.goal}\n{_HOW_TO_END}")
            if status == "met" and (missing := await self._what_is_missing(run)):
                raise ToolError(f"The goal is not met: {missing}")
            text = self.goal
        elif status != "active" or not text:
            if old is None:
                raise ToolError('There is no goal. To set one, give `goal` with status "active".')
            text = old.text
        revised = revise(run, text, status, note, owner="user" if self.goal else "model", by="model")
        return f"The goal is {revised.status} (revision {revised.revision})."

    def _checker(self, run: Run) -> Any:
        return import_object(self.check, run.agent.folder) if isinstance(self.check, str) else self.check

    async def _what_is_missing(self, run: Run) -> str:
        """Nothing if the check passes, or if there is none."""
        if check := self._checker(run):
            verdict = await anyio.to_thread.run_sync(check, run, abandon_on_cancel=True)
            if (verdict := await verdict if inspect.isawaitable(verdict) else verdict) is not True:
                return verdict if verdict and isinstance(verdict, str) else "its check did not pass."
        return ""

    async def _check_again(self, run: Run, turn: Turn) -> None:
        """A goal that was met is open again if the model's later calls have spoilt it."""
        goal = current_goal(run)
        if not (self.check and self.goal and goal and goal.status == "met" and _has_acted_since_its_claim(run)):
            return
        with suppress(UnknownOutcome):  # in the replay of a run that was not checked again
            missing = await run.step(f"check {turn.number}", partial(self._what_is_missing, run), replay="idempotent")
            if missing:
                revise(run, goal.text, "active", f"It is no longer met: {missing}", owner="user", by="user")

    @hookimpl(when=lambda self: self.goals)
    async def turn_end(self, run: Run, turn: Turn) -> Continue | Stop | None:
        if turn.results and not any(result.final for result in turn.results):
            return None
        await self._check_again(run, turn)
        goal = current_goal(run)
        if goal is None:
            return None
        if goal.status == "blocked" and goal.owner == "user":
            run.state["stopped"] = True
            return Stop(f"the goal is blocked: {goal.note}")
        if goal.status != "active":
            return None
        earlier = [number for number in run.state.get("continued", ()) if number != turn.number]  # a resume repeats it
        if len(earlier) >= self.max_continuations:
            run.state["stopped"] = True
            return Stop(f"the goal is not met after todo.max_continuations ({self.max_continuations})")
        run.state["continued"] = [*earlier, turn.number]
        unfinished = open_items(current_items(run))
        left = f"Still to do:\n{checklist(unfinished)}\n" if unfinished else ""
        if goal.by == "user" and goal.note:  # what the check found at the end
            left = f"{goal.note}\n{left}"
        return Continue(f"The goal is still open: {goal.text}\n{left}Keep working. {_HOW_TO_END}")

    @hookimpl(optional=True)
    async def web_session(self, agent: Agent[Any], sessions: Any, session_id: str) -> dict[str, Any]:
        session = fold(await sessions.journal.read(sessions.tenant, session_id))
        state = session.plugin_state.get(agent.wiring.name_of(self), {})
        return {"todo": state.get("items", []), "goal": state.get("goal")}

    @hookimpl(optional=True)
    def chat_panels(self) -> list[Any]:
        from seamline_todo._panel import panel  # only a front end pays for the import

        return [panel(self)]

    @hookimpl(optional=True)
    def render_call(self, call: Call) -> str | None:
        """The panel shows the list, so the call that writes it is left out."""
        return "" if call.name == todo_write.name else None

    @hookimpl(optional=True)
    def render_result(self, call: Call) -> str | None:
        return self.render_call(call)

    @hookimpl(optional=True)
    def render_notice(self, notice: events.Notice) -> Any:
        from seamline_todo._panel import as_checklist

        if notice.name == "list" and notice.path:  # a child's list is in no panel
            return as_checklist(notice.data["items"])
        return "" if notice.name in ("list", "item") else None

    @hookimpl(optional=True)
    def keep_after_compaction(self, run: Run) -> str | None:
        parts = []
        if (goal := current_goal(run)) and goal.status != "dropped":
            parts.append(f"{goal}\n{_HOW_TO_END}" if goal.status == "active" else str(goal))
        if items := current_items(run):
            parts.append(f"Your todo list ([>] in progress, [x] completed, [-] cancelled):\n{checklist(items)}")
        return "\n\n".join(parts) or None


def _has_acted_since_its_claim(run: Run) -> bool:
    """Whether a tool that may change something has run since the goal was last accepted as met."""
    harmless = {spec.name for spec in run.tools if spec.effects is not None and set(spec.effects) <= {"read"}}
    for message in reversed(run.view):
        result = message.result
        if result and result.name == "goal_update" and not result.is_error:
            return False
        if result and result.name not in harmless and result.outcome not in ("invalid", "denied", "not_run"):
            return True
    return True  # the claim is behind a compaction
