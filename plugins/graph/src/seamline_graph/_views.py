"""The state as one branch sees it: the writes of the visits that led to it, applied in an order that is fixed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from seamline_graph._parts import EDIT, WorkflowError
from seamline_graph._plan import conflict
from seamline_graph._state import Data, Shape

Order = tuple[int, int, int]
"""A write's round, its node's place in the graph, and -1 or 1 for a fork's edit before or after that visit."""


class _Writer(NamedTuple):
    """The last write to a field, and how many there have been."""

    order: Order
    node: str
    writes: int


_NOBODY = _Writer((-1, 0, 0), "", 0)


@dataclass(slots=True, eq=False)
class Write:
    order: Order
    node: str
    updates: Sequence[Data]
    saw: dict[str, _Writer]


@dataclass(slots=True, eq=False)
class View:
    """The view that `write` makes of `before`. Branches share the views from before they parted."""

    shape: Shape
    writers: dict[str, _Writer]
    before: View | None = None
    write: Write | None = None
    known: Data | None = None  # the state, unless it was dropped to save memory

    @property
    def order(self) -> Order:
        return self.write.order if self.write else _NOBODY.order

    @property
    def data(self) -> Data:
        if self.known is None:
            missing = []
            view = self
            while view.known is None:
                assert view.before and view.write
                missing.append(view.write)
                view = view.before
            data = view.known
            for write in reversed(missing):
                for update in write.updates:
                    data = self.shape.updated(data, update)
            self.known = data
        return self.known

    def writes(self) -> list[Write]:
        """All of them, the first one first."""
        return [view.write for view in self._lineage() if view.write][::-1]

    def _lineage(self) -> Iterator[View]:
        view: View | None = self
        while view:
            yield view
            view = view.before

    def forget_earlier(self) -> None:
        """Drop the states that led here, once no other branch is under way. A long loop would keep one for each lap."""
        view = self.before
        while view and view.before and view.known is not None:
            view.known = None
            view = view.before

    def then(self, order: Order, node: str, updates: Sequence[Data], result: Data | None = None) -> View:
        """The view after a visit that started from this one. `result` is its state, if the visit has worked it out."""
        if not updates:
            return self
        return self._with(Write(order, node, updates, self.writers), result)

    def _with(self, write: Write, result: Data | None = None) -> View:
        data = self.data
        writers = dict(self.writers)
        for update in write.updates:
            is_edit = EDIT in update
            for field, value in update.get(EDIT, update).items():
                last = self.writers.get(field, _NOBODY)
                seen = write.saw.get(field, _NOBODY)
                if field in self.shape.reducers:
                    overwrites_unseen = is_edit and seen.writes < last.writes
                else:
                    overwrites_unseen = seen.order < last.order and self.data[field] != value
                if overwrites_unseen:
                    raise WorkflowError(conflict(last.node, write.node, field))
                writers[field] = _Writer(write.order, write.node, last.writes + 1)
            try:
                data = result or self.shape.updated(data, update)
            except ValueError as error:
                raise WorkflowError(f"What node '{write.node}' gave does not fit the state: {error}.") from error
        return View(self.shape, writers, self, write, data)


def merged(views: Sequence[View]) -> View:
    """The view that has the writes of all. Raises WorkflowError if two of them conflict."""
    if len(views) == 1:
        return views[0]
    # Go back along all the branches, the latest write first, to where they parted.
    heads = set(views)
    passed: list[View] = []
    while len(heads) > 1:
        latest = max(heads, key=lambda view: view.order)
        assert latest.before
        passed.append(latest)
        heads.remove(latest)
        heads.add(latest.before)

    # Go forward again through each write once. Where a branch has made that very step, its view is used.
    (view,) = heads
    made = {(step.before, step.write): step for step in passed}
    for write in dict.fromkeys(step.write for step in reversed(passed)):
        assert write
        view = made.get((view, write)) or view._with(write)
    return view
