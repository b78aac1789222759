"""`Worker`: serving one agent from a task queue."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import anyio
from temporalio import worker as sdk

from seamline import Agent, ConfigError
from seamline_temporal._activities import Activities, log
from seamline_temporal._errors import TemporalUnavailable
from seamline_temporal._options import POLLERS, heartbeat, journal_agent, options_of, queue_of, require_shared
from seamline_temporal._server import Server
from seamline_temporal._workflow import RunWorkflow

CLOSING_SECONDS = 5  # after the agent's grace, for the runs' last commits and for telling Temporal


class Worker:
    """Executes submitted runs, at most `max_runs` at once.

    Args:
        deps: Given to every run as `run.deps`.
        deps_for: In place of that, gives a run's deps from its tenant and user, sync or async. "" is no user.
        allow_changed: Take over runs that began under another policy. The change is recorded in each.
    """

    def __init__(
        self,
        agent: Agent[Any],
        *,
        deps: Any = None,
        deps_for: Callable[[str, str], Any] | None = None,
        allow_changed: bool = False,
    ) -> None:
        if deps is not None and deps_for:
            raise ConfigError("Give a worker deps or deps_for, not both.")
        self.name, self.task_queue = f"worker {os.getpid()}@{socket.gethostname()}", queue_of(agent)
        self._agent, self._allow_changed = agent, allow_changed
        self._deps_for = deps_for or (lambda tenant, user: deps)
        self._draining = asyncio.Event()

    def drain(self) -> None:
        """Take no more runs, give running tools the agent's `shutdown_grace`, and leave the rest to other workers."""
        self._draining.set()

    async def serve(self, ready: Callable[[], object] | None = None) -> None:
        """Serve until drained. Being cancelled drains too. `ready` is called once the journal and Temporal answer."""
        agent, options = self._agent, options_of(self._agent)
        server = Server(options)
        async with journal_agent(agent) as store:
            journal = require_shared(await store.journal())
            await journal.find_run("", "-")
            client = await server.client()
            async with agent.clone():  # keeps the plugins' resources open between runs
                activities = Activities(agent, journal, self.name, self._deps_for, self._allow_changed)
                worker = sdk.Worker(
                    client,
                    task_queue=self.task_queue,
                    identity=self.name,
                    workflows=[RunWorkflow],
                    activities=[activities.advance, activities.cancel],
                    workflow_runner=sdk.UnsandboxedWorkflowRunner(),
                    max_concurrent_activities=options.max_runs,
                    max_cached_workflows=0,  # so that no run is tied to a worker, or waits for a dead one
                    activity_task_poller_behavior=sdk.PollerBehaviorSimpleMaximum(POLLERS),
                    workflow_task_poller_behavior=sdk.PollerBehaviorSimpleMaximum(POLLERS),
                    max_heartbeat_throttle_interval=timedelta(seconds=heartbeat(options, agent.policy) / 2),
                    disable_eager_activity_execution=True,
                    graceful_shutdown_timeout=timedelta(seconds=agent.shutdown_grace + CLOSING_SECONDS),
                )
                await self._poll(worker, activities, ready)

    async def _poll(self, worker: sdk.Worker, activities: Activities, ready: Callable[[], object] | None) -> None:
        polling, asked = asyncio.ensure_future(worker.run()), asyncio.ensure_future(self._draining.wait())
        try:
            if ready:
                ready()
            await asyncio.wait([polling, asked], return_when=asyncio.FIRST_COMPLETED)
        finally:
            asked.cancel()
            activities.drain()
            closing = asyncio.ensure_future(worker.shutdown())
            with anyio.CancelScope(shield=True):
                await asyncio.wait([polling], timeout=self._agent.shutdown_grace + 2 * CLOSING_SECONDS)
            closing.cancel()
        if not polling.done():
            polling.cancel()
            log.warning("Temporal did not confirm the drain. It will place this worker's runs once they time out.")
        elif error := polling.exception():
            raise TemporalUnavailable(
                f"Temporal stopped serving this worker ({type(error).__name__}). "
                "Check its namespace and this client's rights, and start the worker again."
            ) from error
