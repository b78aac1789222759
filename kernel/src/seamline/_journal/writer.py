"""Writing one session's entries."""

from __future__ import annotations

import json
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

import anyio

from seamline import entries as e
from seamline._journal.session import HeldSession
from seamline._journal.state import SessionState
from seamline._journal.store import Letter, RunInfo
from seamline._values.errors import PluginError
from seamline._values.json_values import map_text, plain
from seamline._values.messages import Message
from seamline._values.secrets import Secrets

Scope = Literal["run", "session"]


class Writer:
    """A session's state, with the entries that have been applied to it but are not stored yet.

    `note` applies an entry at once. `commit` stores all that was noted, and must come before any effect that depends
    on it. `on_commit` then gets those entries.
    """

    def __init__(
        self,
        held: HeldSession,
        session_id: str,
        state: SessionState,
        on_commit: Callable[[Sequence[e.Entry]], Awaitable[None]],
    ) -> None:
        self.session_id = session_id
        self.state = state
        self.closed = False
        self._held = held
        self._on_commit = on_commit
        self._entries: list[e.Entry] = []
        self._letters: dict[str, Letter] = {}
        self._lock = anyio.Lock(fast_acquire=True)
        self._indexed: object = None  # all that the stored row of the index of runs depends on
        self._working_states: dict[tuple[str, Scope], dict[str, Any]] = {}
        self._state_secrets: dict[tuple[str, Scope], set[Secrets]] = {}

    @property
    def is_stored(self) -> bool:
        """Whether the journal has all that was noted."""
        return not self._entries

    def note(self, entry: e.Entry) -> None:
        if self.closed:
            raise PluginError(f"Run {self.state.run.started.run_id} has ended, so nothing more can be recorded in it.")
        self.state.apply(entry)
        self._entries.append(entry)

    def hold(self, key: str, message: Message) -> None:
        """Keep a message in the inbox, where it can be erased. It is stored by the next commit."""
        self._held.inbox.texts[key] = message
        self._letters[key] = Letter("held", self.state.run.started.run_id, message, key=key)

    def hold_in_memory(self, key: str, message: Message) -> None:
        """Keep a message that should be stored only if the run has to wait with it, which `hold` then does."""
        self._held.inbox.texts[key] = message

    def forget(self, key: str) -> None:
        """Spare the store a held message that has been decided on before any commit."""
        self._letters.pop(key, None)

    async def commit(self, *, sync: bool = False) -> None:
        """Store all that was noted. With `sync`, it also survives a power cut."""
        async with self._lock:
            self.note_plugin_states()
            entries = self._entries[:]
            start = self.state.length - len(entries)
            run = self.state.run
            version = (run.started.run_id, run.status, run.input is None)
            row = self._index_row() if entries and version != self._indexed else None
            # A held text goes before the entry that names it, and a session has no inbox before its first entry.
            if self._letters and entries and isinstance(entries[0], e.SessionOpened):
                await self._held.lease.append(self.session_id, 0, entries[:1])
            for letter in list(self._letters.values()):
                await self._held.post(letter)
                self.forget(letter.key)
            # With no entries, a sibling's commit may have taken this step's along without syncing.
            if entries or sync:
                await self._held.lease.append(self.session_id, start, entries, run=row, sync=sync)
            # Only now, so that a commit which fails or is cancelled is sent again.
            del self._entries[: len(entries)]
            if row:
                self._indexed = version
            if entries:
                await self._on_commit(entries)

    def _index_row(self) -> RunInfo:
        run = self.state.run
        started = run.started
        text = run.input.text if run.input else started.title
        title = " ".join(text[:200].split())[:80]
        return RunInfo(
            run_id=started.run_id,
            session_id=self.session_id,
            status=run.status,
            agent=started.agent,
            title=title,
            started=started.at,
            updated=time.time(),
            parent_run_id=started.parent_run_id,
            user=started.user,
        )

    def plugin_state(self, plugin: str, scope: Scope, secrets: Secrets) -> dict[str, Any]:
        """A plugin's working copy of its state. Each commit records how that differs from the stored one.

        If a call with secrets has had it, they are stored as their placeholders.
        """
        if secrets.is_needed:
            self._state_secrets.setdefault((plugin, scope), set()).add(secrets)
        if (plugin, scope) not in self._working_states:
            # setdefault, since a sync tool's thread may be here too
            self._working_states.setdefault((plugin, scope), plain(self._stored_state(plugin, scope)))
        return self._working_states[plugin, scope]

    def _stored_state(self, plugin: str, scope: Scope) -> dict[str, Any]:
        holder = self.state.run if scope == "run" else self.state
        return holder.plugin_state.get(plugin, {})

    def note_plugin_states(self) -> None:
        for (plugin, scope), working in list(self._working_states.items()):
            stored = self._stored_state(plugin, scope)
            if working == stored:
                continue
            changed = {}
            for key, value in list(working.items()):
                if key in stored and stored[key] == value:
                    continue
                if not _survives_json({key: value}):
                    del self._working_states[plugin, scope]
                    raise PluginError(
                        f"The state of plugin '{plugin}' has no JSON form: {key!r} holds a {type(value).__name__} "
                        "that a resumed run would not get back as it is. Use only lists (no sets or tuples), "
                        "dictionaries with text keys, text, numbers, booleans and None."
                    )
                value = plain(value)
                for secrets in list(self._state_secrets.get((plugin, scope), ())):
                    value = map_text(value, secrets.to_placeholders)
                if key not in stored or stored[key] != value:
                    changed[key] = value
            removed = tuple(stored.keys() - working.keys())
            if changed or removed:
                self.note(e.StateChanged(plugin, scope, changed, removed))


def _survives_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError, RecursionError):
        return False
