"""A run as it was recorded: read from a journal, or kept in a fixture file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from seamline import ConfigError
from seamline import entries as e
from seamline.journal import Journal, RunInfo, fold

FORMAT, VERSION = "seamline-replay", 1
MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class RecordedRun:
    """`sessions` holds the run's session up to the run's end, and the sessions of its children."""

    run_id: str
    session_id: str
    tenant: str
    sessions: Mapping[str, Sequence[e.Entry]]

    @classmethod
    async def read(cls, journal: Journal, run: str, *, tenant: str = "") -> RecordedRun:
        """The id may be shortened. A child's stands for its root run."""
        info = await _find(journal, tenant, run)
        while info.parent_run_id:
            info = await _find(journal, tenant, info.parent_run_id)
        entries = await journal.read(tenant, info.session_id)
        starts = [(at, x.run_id) for at, x in enumerate(entries) if isinstance(x, e.RunStarted)]
        first = max((at for at, name in starts if name == info.run_id), default=None)
        if first is None:
            raise ConfigError(f"Run {info.run_id} was deleted.")
        sessions = {info.session_id: entries[: next((at for at, _ in starts if at > first), None)]}
        for session in (names := [info.session_id]):
            for entry in sessions[session]:
                if isinstance(entry, e.Spawned) and entry.run_id not in sessions:
                    sessions[entry.run_id] = await journal.read(tenant, entry.run_id)
                    names.append(entry.run_id)
        return cls(info.run_id, info.session_id, tenant, sessions)

    @property
    def started(self) -> e.RunStarted:
        return next(x for x in reversed(self.sessions[self.session_id]) if isinstance(x, e.RunStarted))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a fixture, one entry to a line. A file that is not a fixture is never replaced."""
        head = {"format": FORMAT, "version": VERSION, "run_id": self.run_id, "session_id": self.session_id}
        sessions = ",\n".join(
            f"{json.dumps(name)}: [\n" + ",\n".join(_portable(entry).to_json() for entry in entries) + "\n]"
            for name, entries in self.sessions.items()
        )
        text = json.dumps({**head, "tenant": self.tenant})[:-1] + f', "sessions": {{\n{sessions}\n}}}}\n'
        target = Path(path)
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            if target.exists():
                try:
                    self.load(target)
                except ConfigError:
                    raise ConfigError(f"{path} exists, and is no fixture of this version. Name another file.") from None
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_text(text, encoding="utf-8")
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}. Name another file.") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> RecordedRun:
        again = "Export the run again, with: kernel replay RUN --export FILE"
        try:
            if not Path(path).is_file() or Path(path).stat().st_size > MAX_BYTES:
                raise ConfigError(f"{path} is not a file of at most {MAX_BYTES // 10**6} MB. Check the path.")
            data = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path} is not whole JSON: {error}. {again}") from error
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ConfigError(f"{path} is not a replay fixture. {again}")
        if (version := data.get("version")) != VERSION:
            raise ConfigError(f"{path} has format version {version!r:.20}, not {VERSION}. Upgrade seamline-evals.")
        place = "its head"
        try:
            sessions: dict[str, list[e.Entry]] = {}
            for name, items in data["sessions"].items():
                sessions[name], state = [], fold(())
                for number, item in enumerate(items, 1):
                    place = f"entry {number} of session {name:.200}"
                    sessions[name].append(entry := e.Entry.from_json(json.dumps(item)))
                    state.apply(entry)
            place = "its head"
            recorded = cls(data["run_id"], data["session_id"], data["tenant"], sessions)
            if recorded.started.run_id != recorded.run_id:
                raise ValueError("the session ends with another run")
        except (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError) as error:
            raise ConfigError(f"{path} is damaged at {place}: {error!r:.200}. {again}") from error
        return recorded


def _portable(entry: e.Entry) -> e.Entry:
    """A fixture may come from anyone, so it never says which code to load."""
    return entry.replace(origin=None) if isinstance(entry, e.RunStarted) else entry


async def _find(journal: Journal, tenant: str, run: str) -> RunInfo:
    if not (0 < len(run) <= 200 and run.isprintable()):
        raise ConfigError(f"A run's id is 1 to 200 printable characters, not {run!r:.80}.")
    if exact := await journal.find_run(tenant, run):
        return exact
    found = await journal.runs(tenant, prefix=run, limit=10)
    if not found:
        raise ConfigError(f"This journal has no run '{run}'. Check the id, the tenant and the agent's journal.")
    if len(found) > 1:
        raise ConfigError(
            f"Several runs start with '{run}': {', '.join(x.run_id for x in found)}. Give more of the id."
        )
    return found[0]
