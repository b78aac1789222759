"""What plugins do, and keep in view, while the user is in a session."""

from contextvars import ContextVar

import anyio
from anyio.abc import TaskGroup

from seamline_chat._view import View
from seamline_frontend import Handle

POLL_SECONDS = 1  # during a run, for what changes without an event
_is_inside = ContextVar("is_inside", default=False)


class PluginWork:
    """It is stopped while the session or the agent changes, so that no hook sees one half changed."""

    def __init__(self, chat: Handle, view: View, tasks: TaskGroup) -> None:
        self._chat, self._view, self._tasks = chat, view, tasks
        self._scope = anyio.CancelScope()
        self._stale = anyio.Event()

    def start(self) -> None:
        self.stop()
        self._scope = anyio.CancelScope()
        self._tasks.start_soon(self._work, self._scope)

    def stop(self) -> None:
        self._scope.cancel()

    def outliving(self) -> anyio.CancelScope:
        """Surrounds a change that stops the work, since the work itself may have asked for it."""
        return anyio.CancelScope(shield=_is_inside.get())

    def refresh(self) -> None:
        self._stale.set()

    async def _work(self, scope: anyio.CancelScope) -> None:
        _is_inside.set(True)
        with scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._view.extensions.background, self._chat)
                while self._view.screen.attended:
                    await self._read()

    async def _read(self) -> None:
        view, began = self._view, anyio.current_time()
        self._stale = anyio.Event()
        view.statuses = await view.extensions.status(self._chat)
        view.pinned = await view.extensions.pinned(self._chat)
        view.screen.redraw()
        # Reading gets a fifth of the time at most.
        await anyio.sleep(max(0.05, 4 * (anyio.current_time() - began)))
        with anyio.move_on_after(POLL_SECONDS if self._chat.busy else None):
            await self._stale.wait()
