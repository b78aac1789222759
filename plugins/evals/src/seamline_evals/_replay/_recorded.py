"""A run as it was recorded: read from a journal, or kept in a fixture file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seamline import ConfigError, read_text
from seamline import entries as e
from seamline.journal import Journal, fold
from seamline_sessions import NotFound, Sessions, StoredSession

FORMAT, VERSION = "seamline-replay", 2
MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class RecordedRun:
    """`sessions` holds the run's session and its children's sessions, each up to the run's end."""

    run_id: str
    session_id: str
    tenant: str
    sessions: Mapping[str, Sequence[e.Entry]]

    @classmethod
    async def read(cls, journal: Journal, run: str, *, tenant: str = "") -> RecordedRun:
        """A child's id stands for its root run."""
        root = await Sessions(journal, tenant).root(run)
        stored = await StoredSession.read(journal, root.session_id, tenant=tenant)
        wanted = next((each for each in stored.own_runs if each.run_id == root.run_id), None)
        if wanted is None:
            raise NotFound(f"Run {root.run_id} was deleted.")
        # Earlier runs' children are included, since a handoff goes on from their sessions.
        so_far = stored.runs[: stored.runs.index(wanted) + 1]
        ends = {member.session_id: member.end for each in so_far for member in each.family() if member.entries}
        sessions = {name: stored.entries[name][:end] for name, end in ends.items()}
        return cls(root.run_id, root.session_id, tenant, sessions)

    @property
    def started(self) -> e.RunStarted:
        return next(x for x in reversed(self.sessions[self.session_id]) if isinstance(x, e.RunStarted))

    @property
    def origin(self) -> dict[str, Any] | None:
        """What built the agent that last executed the run, with any change that was accepted on resuming."""
        return fold(self.sessions[self.session_id]).run.origin

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a fixture, one entry to a line. A file that is not a fixture is never replaced."""
        head = {"format": FORMAT, "version": VERSION, "run_id": self.run_id, "session_id": self.session_id}
        sessions = ",\n".join(
            f"{json.dumps(name)}: [\n" + ",\n".join(entry.to_json() for entry in _portable(entries)) + "\n]"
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
            data = json.loads(read_text(Path(path), max_bytes=MAX_BYTES))
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path} is not whole JSON: {error}. {again}") from error
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ConfigError(f"{path} is not a replay fixture. {again}")
        version = data.get("version")
        if version not in (1, VERSION):  # the kernel reads the entries of both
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


def _portable(entries: Sequence[e.Entry]) -> list[e.Entry]:
    """A fixture may come from anyone, so it never says which code to load. Nor does it hold what was denied."""
    kept: list[e.Entry] = []
    undecided: dict[str, int] = {}  # positions, by the id that the decision will have
    refused: set[int] = set()  # the positions of text that a guardrail objected to, and that was not admitted
    for entry in entries:
        match entry:
            case e.RunStarted():
                entry = entry.replace(origin=None, cwd="")
            case e.RunResumed():
                entry = entry.replace(origin=None)
            case e.Configured():
                entry = entry.replace(sealed=None)
            # A journal of format 1 kept the text that its guardrails asked about and denied.
            case e.Asked(question=question) if question.about in ("input", "reply"):
                entry = entry.replace(question=question.replace(detail=""))
            case e.MessageQueued():
                undecided[entry.id] = len(kept)
            case e.Replied(held=True):
                undecided["reply"] = len(kept)
            case e.Judged() if entry.objections:
                subject = "reply" if entry.about == "reply" else entry.subject
                if subject in undecided:
                    refused.add(undecided[subject])
            case e.MessageDecided() if entry.id in undecided:
                position = undecided.pop(entry.id)
                if entry.admitted:
                    refused.discard(position)
                elif not entry.passed_to:
                    refused.add(position)
        kept.append(entry)
    return [_placeholder(entry) if position in refused else entry for position, entry in enumerate(kept)]


def _placeholder(denied: e.Entry) -> e.MessageHeld:
    if isinstance(denied, e.MessageQueued):
        return e.MessageHeld(denied.id, denied.kind, denied.author, "", at=denied.at)
    assert isinstance(denied, e.Replied)
    return e.MessageHeld("reply", "reply", denied.message.author, "", at=denied.at)
