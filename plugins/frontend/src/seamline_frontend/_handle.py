"""`Handle`: what a plugin can do with the user's conversation."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import anyio

from seamline import Agent, ConfigError, Image, Plugin, Run, RunResult, SeamlineError, Usage
from seamline.journal import SessionState
from seamline_frontend._content import Content


class Handle(ABC):
    """The conversation that the user is in, which hooks and commands get as `chat`.

    A front end subclasses it. What one cannot do raises ConfigError, unless the method says otherwise.
    """

    agent: Agent[Any]
    session_id: str
    """The session is in the journal only once it has had a run."""
    tenant: str = ""
    user: str = ""
    """Who is recorded as answering."""
    owner: str = ""
    """The `run.user` to whom this person's sessions and notes belong. It is empty if they are nobody's."""
    staff: bool = True
    """Whether this person may see and do more than the owner of a session, as whoever runs the command line may."""
    may_approve: bool = True
    """Whether this person may approve calls, and so also allow them in advance."""
    model: str | None = None
    settings: Mapping[str, Any] | None = None
    """What this person's runs have in place of the agent's, unless they choose otherwise in a session."""
    busy: bool = False
    """Whether a run is going on."""
    _folded: tuple[str, SessionState] | None = None

    @property
    def first(self) -> Handle:
        """The handle of the agent that the front end runs. It is this one, unless the plugin is a holder's."""
        return self

    @property
    def _speakers_session_id(self) -> str:
        """Where `agent` keeps its messages and its plugins' state."""
        return self.session_id

    @abstractmethod
    async def send(self, text: str, images: Sequence[Image] = ()) -> None:
        """Send a message as the user: it starts a run, or steers the one that is going on. It awaits neither."""

    @abstractmethod
    def show(self, content: Content) -> None:
        """Show something now. The model does not see it, and it is not stored."""

    async def ask(self, text: str, choices: Sequence[str] = (), *, default: str = "") -> str | None:
        """Ask for a text, starting from `default`, or for one of `choices`. None if there is nobody, or no answer."""
        return None

    async def confirm(self, text: str) -> bool:
        """Ask for a yes or a no. No answer is a no."""
        return await self.ask(text, ("yes", "no")) == "yes"

    def draft(self, text: str) -> None:
        """Put a message into the input box, for the user to edit and send. Without a box, it is shown."""
        self.show(text)

    def refresh(self) -> None:
        """Have the status lines and the pinned panels read again soon."""

    def count(self, usage: Usage) -> None:
        """Add to the totals on the screen what a run has spent that was not started through this handle."""

    async def open_session(self, session_id: str | None = None) -> None:
        """Between runs, change to a stored session or to a new one. This handle then stands for that one."""
        raise ConfigError("This front end does not let a command change the session.")

    async def reconfigure(
        self,
        *,
        model: str | None = None,
        profile: str | None = None,
        options: Mapping[str, Any] | None = None,
        reload: bool = False,
    ) -> None:
        """Between runs, build the agent again from its file, with these changes on top of earlier ones.

        The keys of `options` are those of `--set`. With `reload`, the Python files in the agent's folder are imported
        afresh. If the new agent cannot work, this raises and the old one stays.
        """
        raise ConfigError("This front end does not let a command change the agent.")

    async def session_state(self, plugin: Plugin) -> dict[str, Any]:
        """A copy of the plugin's `run.session_state`, as last stored. To change it, use `act`."""
        session_id, name = self._speakers_session_id, self.agent.wiring.name_of(plugin)
        if self._folded is None or self._folded[0] != session_id:
            self._folded = session_id, SessionState()
        state = self._folded[1]
        start = state.length
        entries = await (await self.agent.journal()).read(self.tenant, session_id, start)
        for entry in entries[state.length - start :]:  # another task may have applied some meanwhile
            state.apply(entry)
        return deepcopy(state.plugin_state.get(name, {}))

    async def act(self, function: Callable[[Run], Any], *, plugin: Plugin | None = None, title: str = "") -> Any:
        """Between runs, execute `async function(run)` as a run of this session, and give what it returns.

        It is gated, stored and counted, and its questions go to the user: see `Agent.act`. If it does not complete,
        this raises. Like a new message, it ends the chance to resume a run that stopped or failed.
        """
        if self.busy:
            raise ConfigError("That cannot be used during a run. Wait for its end, or cancel it.")
        result = await self.run_act(function, plugin=plugin, title=title)
        if result.status == "paused":  # nobody else has the function, so the run would block the session
            with anyio.CancelScope(shield=True):
                await self.agent.cancel(result.run_id, tenant=self.tenant)
            raise SeamlineError("The command was cancelled, since its question got no answer.")
        return output_of(result)

    async def run_act(self, function: Callable[[Run], Any], **options: Any) -> RunResult[Any]:
        """For a front end to override, so as to show the run and put its questions. Plugins call `act`."""
        if self.owner and not self.staff:
            options["user"] = self.owner
        stream = self.agent.act_stream(function, session_id=self.session_id, tenant=self.tenant, **options)
        async with stream:
            return await stream.wait()


def output_of(result: RunResult[Any]) -> Any:
    """What a command's act gave. Raises if it did not complete."""
    if result.status == "completed":
        return result.output
    if isinstance(result.exception, SeamlineError):
        raise result.exception
    reason = result.error or result.stop_reason
    raise SeamlineError(f"The command's run ended as {result.status}" + (f": {reason}" if reason else "."))


async def called(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """The result of a plugin's function, which may be sync or async."""
    result = function(*arguments, **named)
    return await result if inspect.isawaitable(result) else result
