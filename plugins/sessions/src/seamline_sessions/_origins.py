"""Where a stored run goes on: with which agent, in which folder, or at which executor."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from seamline import Agent, ConfigError, RunResult
from seamline.cli import AgentOptions, is_trusted
from seamline.journal import Journal
from seamline_sessions._stored import StoredRun


class CannotResume(ConfigError):
    """This process cannot go on with a run, though another may. `why` is the reason, with the remedy."""

    def __init__(self, run_id: str, why: str) -> None:
        super().__init__(f"Run {run_id} cannot resume here: {why}")
        self.why = why


@runtime_checkable
class Executor(Protocol):
    """A plugin that has runs executed elsewhere. A run that was queued for it is never resumed by a front end."""

    async def go_on(
        self, journal: Journal, run_id: str, *, tenant: str, by: str, allow_changed: bool, max_turns: int | None
    ) -> RunResult[object]:
        """Have the run resumed, and wait for its result. Its answers are stored already. Failures are SeamlineError."""


def executor_of(run: StoredRun, agent: Agent[Any] | None, options: AgentOptions | None) -> Executor:
    """The plugin that a run was queued for, from the agent or else from the flags."""
    name = run.started.executor.partition(":")[0]
    plugins: list[object] = [*agent.wiring.with_role(name).values()] if agent else []
    if options and not plugins:
        plugins = [options.plugin(name)]  # which works though the rest of the file would not
        if plugins == [None]:
            with contextlib.suppress(ConfigError):
                plugins = [*options.agent().wiring.with_role(name).values()]
    for plugin in plugins:
        if isinstance(plugin, Executor):
            return plugin
    why = f"it is executed through the plugin '{name}', which is not enabled. Name the workers' file with -f."
    raise CannotResume(run.run_id, why)


def rebuilt_agent(run: StoredRun, options: AgentOptions) -> Agent[Any]:
    """The agent that last executed a run, with these flags on top. Raises CannotResume if no trusted file gives it."""
    origin = run.state.run.origin or {}
    try:
        agent = options.rebuild(run.state.run.origin)
    except ConfigError as error:
        if options.file and os.path.realpath(os.path.expanduser(options.file)) != origin.get("file"):
            raise  # the mistake is in the flags, not in what the run recorded
        problem = " ".join([str(error), *(f"({note})" for note in getattr(error, "__notes__", ()))])
        raise CannotResume(run.run_id, f"its agent cannot be built. {problem}\nMend that.") from error
    if agent:
        return agent
    if not origin:
        raise CannotResume(run.run_id, f"its agent was built in Python. {_for_its_program(run)}")
    place = origin.get("file") or origin["folder"]
    if not os.path.exists(place):
        raise CannotResume(run.run_id, f"{place} is gone. Restore it, or name another agent file with -f.")
    why = f"{origin['folder']} is no longer trusted. Read its agent.toml, and run `kernel trust` there."
    raise CannotResume(run.run_id, why)


def flags_of(origin: Mapping[str, Any], debug: bool) -> AgentOptions | None:
    """Flags that name a recorded agent and change nothing in it. None if its file is no longer trusted."""
    if origin.get("discovered") and not is_trusted(Path(origin["folder"])):
        return None
    file = origin.get("file")
    preset = None if file else origin.get("preset", "default")
    return AgentOptions(file, preset, None, None, (), (), None, False, debug)


def require_needs(run: StoredRun, deps: Any = None) -> None:
    """Raise CannotResume if the run was started with something that no journal stores, other than these `deps`."""
    if "function" in run.started.needs:
        raise CannotResume(run.run_id, _for_its_act(run))
    missing = [name for name in run.started.needs if name != "deps" or deps is None]
    if missing:
        why = f"it needs {' and '.join(missing)}, which no journal stores. {_for_its_program(run)}"
        raise CannotResume(run.run_id, why)


def _for_its_act(run: StoredRun) -> str:
    return (
        f"it runs a function ({run.started.title!r}), which no journal stores. Resume it where it was started, "
        f"or with agent.act(function, run_id={run.run_id!r})."
    )


def _for_its_program(run: StoredRun) -> str:
    arguments = ", ".join([repr(run.run_id), *(f"{name}=..." for name in run.started.needs)])
    return f"The program that started it must resume it, with agent.resume({arguments})."


def in_its_folder(run: StoredRun, *, may_change: bool, allow_changed: bool) -> contextlib.AbstractContextManager[None]:
    """A block in which relative paths mean what they meant when the run began. Raises CannotResume if they cannot.

    The current folder belongs to the whole process, so only a front end with one run at a time `may_change` it.
    """
    origin = run.started.origin or {}
    folder = run.started.cwd or origin.get("folder")  # format 1 did not record the current folder
    if not folder or _is_current(folder):
        return contextlib.nullcontext()
    accept = "accept the current folder in its place with allow_changed=True (--allow-changed)"
    if not os.path.isdir(folder):
        why = f"it began in the folder {folder}, which is gone. Restore it, or {accept}."
    elif may_change:
        return contextlib.chdir(folder)
    elif origin:  # a command can go on with it in the right place, so accepting another is never needed
        remedy = "Resume it with `kernel resume`, `approve` or `answer`, or start this program there."
        raise CannotResume(run.run_id, f"it began in the folder {folder}, and this process is in another. {remedy}")
    else:
        why = f"it began in the folder {folder}, and this process is in another. Start it there, or {accept}."
    if not allow_changed:
        raise CannotResume(run.run_id, why)
    return contextlib.nullcontext()


def _is_current(folder: str) -> bool:
    try:
        return os.path.samefile(folder, ".")
    except OSError:
        return False
