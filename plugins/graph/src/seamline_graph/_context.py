"""What the walks of one run share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from seamline import Run
from seamline_graph._cache import Cache
from seamline_graph._conversation import Conversation
from seamline_graph._late_messages import Speakers
from seamline_graph._marks import Marks
from seamline_graph._state import Data
from seamline_graph._threads import Threads


@dataclass(frozen=True, slots=True)
class Seed:
    """What a fork takes from the run that it was made of. All is by the key of a visit."""

    visits: dict[str, Data] = field(default_factory=dict)
    routes: dict[str, list[str]] = field(default_factory=dict)
    edits: dict[str, Data] = field(default_factory=dict)
    effects: list[Data] = field(default_factory=list)  # of the source, for the fork's result
    taken: set[str] = field(default_factory=set)  # the visits that this attempt has reused

    def take(self, key: str, after: list[str]) -> Data | None:
        """The source's record of a visit, if the same visits led to it there and none of them has run again."""
        visit = self.visits.get(key)
        if visit is None or visit["after"] != after or not self.taken.issuperset(after):
            return None
        self.taken.add(key)
        return visit


@dataclass(frozen=True, slots=True)
class Context:
    run: Run
    marks: Marks
    cache: Cache
    threads: Threads
    conversation: Conversation
    seed: Seed | None
    max_visits: int | None
    max_parallel: int
    is_guarded: bool
    """Whether an output guardrail has yet to judge what the workflow makes, so that no stream may show it."""
    in_rounds: bool = False
    unfinished: dict[str, str] = field(default_factory=dict)
    """By key, the node of each visit that has begun and not finished."""
    speakers: Speakers = field(default_factory=Speakers)
    private_reads: tuple[set[str], ...] = ()
    """For each cached node around this point, what its functions have read that belongs to this session alone."""


@dataclass(frozen=True, slots=True)
class Place:
    """Where a walk stands in its run: at the top, or inside a visit to a subgraph."""

    prefix: str = ""  # of its keys
    path: str = ""  # of its nodes' names
    after: Sequence[str] = ()  # the keys of the visits that led to it
    deadline: float = math.inf
    is_item: bool = False  # whether it is inside an item of `each`, and so has twins that run beside it
    rank: tuple[int, ...] = ()  # the order of each visit that it is inside, the outermost first
