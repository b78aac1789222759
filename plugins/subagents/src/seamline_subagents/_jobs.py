"""Children that work while their parent goes on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import anyio
from pydantic import Field

from seamline import Child, Continue, Paused, Run, Stopped, Tool, ToolCall, ToolError, ToolResult, Turn, tool
from seamline_subagents._delegation import admit, agent_of, prompt_of
from seamline_subagents._filters import MARK
from seamline_subagents._options import Subagent
from seamline_subagents._reports import as_result, quoted

TOOLS = ("job_start", "job_list", "job_wait", "job_cancel")
Stored = dict[str, Any]


def outstanding(run: Run) -> list[Stored]:
    """The run's jobs whose end its model has not been told of."""
    return [job for job in _all(run) if job["status"] == "running"]


def note_task(run: Run, call: ToolCall) -> None:
    """The tool's own argument may have a secret filled in, and a job outlasts the call's mask."""
    if call.name == "job_start" and "task" in call.arguments:
        run.state[f"task {call.id}"] = call.arguments["task"]


def _all(run: Run) -> list[Stored]:
    return [job for key, job in run.state.items() if key.startswith("job ")]


async def _first_end(children: Sequence[Child]) -> None:
    async def watch(child: Child) -> None:
        with suppress(Exception, Paused, Stopped):  # the caller's own `wait` raises these again
            await child.wait()
        watchers.cancel_scope.cancel()

    async with anyio.create_task_group() as watchers:
        for child in children:
            watchers.start_soon(watch, child)


class Jobs:
    """One run's jobs. `run` is the plugin's and not a tool's, so that a job's key is the same from every call."""

    def __init__(self, run: Run, agents: Mapping[str, Subagent], limit: int) -> None:
        self.run, self.agents, self.limit = run, agents, limit

    def tools(self) -> list[Tool[..., Any]]:
        ours = tool(effects=(), replay="idempotent")
        properties = {
            "agent": {"type": "string", "enum": list(self.agents)},
            "task": {"type": "string", "description": "As for the tool of the agent's name."},
        }
        guarded = {name for name, declared in self.agents.items() if declared.needs_approval}
        start = tool(
            self.job_start,
            schema={"properties": properties, "required": list(properties), "additionalProperties": False},
            needs_approval=(lambda agent: agent in guarded) if guarded else False,
        )
        return [ours(self.job_list), *(tool(ours(f), pure=True) for f in (start, self.job_wait, self.job_cancel))]

    async def job_start(self, run: Run, agent: str, task: str) -> str:
        """Give a task to an agent in the background, and go on. Its result comes to you as a message."""
        task = run.state.pop(f"task {run.call_id}", task)
        job = next((job for job in _all(run) if job["call"] == run.call_id), None)
        if job is None:
            if run.state.get("transfer", [None])[0] == run.turns:
                raise ToolError("Not started: the conversation is being handed over.")
            if len(outstanding(run)) >= self.limit:
                raise ToolError(f"Not started: subagents.max_jobs ({self.limit}) are running. Wait for one first.")
            admit(run, agent, task)
            number = run.session_state["jobs"] = run.session_state.get("jobs", 0) + 1
            job = {"id": str(number), "agent": agent, "task": task, "status": "running", "call": run.call_id}
            run.state[f"job {number}"] = job
            run.session_state.setdefault("untold", {})[job["id"]] = agent
        await self._child(job)
        return f"Started job {job['id']} ({agent})."

    async def job_list(self) -> str:
        """List this run's background jobs."""
        lines = []
        for job in _all(self.run):
            ready = job["status"] == "running" and (await self._child(job)).done
            status = "ready for job_wait" if ready else job["status"]
            lines.append(f"{job['id']} ({job['agent']}) {status}: {' '.join(job['task'][:200].split())}")
        return "\n".join(lines) or "There are no jobs."

    async def job_wait(
        self, run: Run, job: int, seconds: Annotated[float, Field(ge=0)] | None = None
    ) -> ToolResult | str:
        """Wait for a background job, for at most `seconds` if given, and get its result."""
        child = await self._child(found := self._find(job))

        async def ends_in_time() -> bool:
            with anyio.move_on_after(seconds):
                await child.wait()
            return child.done

        if seconds is not None and not await run.step("ended", ends_in_time, replay="idempotent"):
            return f"Job {job} is still running."
        return await self._collect(found, child)

    async def job_cancel(self, job: int) -> ToolResult | str:
        """Cancel a background job. What it has done is not undone."""
        child = await self._child(found := self._find(job))
        if found["status"] == "running":
            child.cancel()
        result = await self._collect(found, child)
        return f"Job {job} is cancelled." if found["status"] == "cancelled" else f"It had ended already: {result.text}"

    async def recover(self) -> None:
        """Rejoin the jobs of a resumed run, and tell a new run of those that the last one left."""
        run = self.run
        untold = run.session_state.get("untold", {})
        for job in outstanding(run):
            if job["agent"] in self.agents:
                await self._child(job)
            else:  # resumed with allow_changed
                self._set(job, "cancelled")
        if run.is_act:  # the news can wait for a run whose model reads it
            return
        running = {job["id"] for job in outstanding(run)}
        if lost := [f"{key} ({untold.pop(key)})" for key in list(untold) if key not in running]:
            run.add_message(f"{MARK} These background jobs were ended, and no result will come: {', '.join(lost)}.")

    def close(self) -> None:
        """The run is completing over their heads, as when another plugin finishes it. The kernel cancels them."""
        for job in outstanding(self.run):
            self._set(job, "cancelled")

    async def deliver(self, turn: Turn) -> Continue | None:
        """The results that have arrived. A model that would finish waits for the next."""
        run, waiting = self.run, outstanding(self.run)
        if not waiting and run.state.get("delivering") != turn.number:  # a resume sees the same turn again
            return None
        run.state["delivering"] = turn.number

        async def arrivals() -> list[str]:
            children = {job["id"]: await self._child(job) for job in waiting}
            if children and (not turn.results or any(result.final for result in turn.results)):
                await _first_end(list(children.values()))
            ended = [key for key, child in children.items() if child.done]
            for key in ended:
                await children[key].wait()  # a job's question pauses the tree here
            return ended

        reports = []
        for key in await run.step(f"arrivals {turn.number}", arrivals, replay="idempotent"):
            # Fetched by a call, so that the text meets the gates and wrappers that any tool result would.
            result = await run.call_tool(f"result {key}", "job_wait", {"job": int(key)})
            job = self._find(int(key))
            await self._collect(job, await self._child(job))  # even if a gate kept the text back
            reports.append(quoted(f"Background job {key} ({job['agent']}) has ended: {job['status']}.", result))
        return Continue("\n\n".join(reports)) if reports else None

    def _find(self, number: int) -> Stored:
        job: Stored | None = self.run.state.get(f"job {number}")
        if job is None or job["agent"] not in self.agents:
            known = ", ".join(job["id"] for job in _all(self.run)) or "none"
            raise ToolError(f"This run has no job {number}. Its jobs: {known}.")
        return job

    async def _child(self, job: Stored) -> Child:
        declared = self.agents[job["agent"]]
        agent = agent_of(declared, job["agent"], self.run)
        prompt = await prompt_of(declared, job["task"], self.run)
        child = await self.run.spawn(f"job {job['id']}", agent, prompt, call_id=job["call"])
        if "run_id" not in job:
            job["run_id"] = child.run_id
            self._set(job, "running")
        return child

    async def _collect(self, job: Stored, child: Child) -> ToolResult:
        result = await child.wait()
        if job["status"] == "running":
            self._set(job, result.status)
            self.run.session_state["untold"].pop(job["id"], None)
        return as_result(job["agent"], result)

    def _set(self, job: Stored, status: str) -> None:
        job["status"] = status
        shown = {key: job.get(key, "") for key in ("id", "agent", "task", "status", "run_id")}
        self.run.record("job", shown := {**shown, "parent_run_id": self.run.id})
        self.run.emit("job", {"text": f"Job {job['id']} ({job['agent']}): {status}", **shown})
