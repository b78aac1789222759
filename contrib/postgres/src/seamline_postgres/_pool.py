"""The connections that this process has to one address. All its journals, threads and event loops share them."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from seamline_postgres._address import Address
from seamline_postgres._failures import Failure
from seamline_postgres._keeper import Keeper
from seamline_postgres._threads import Slots

if TYPE_CHECKING:
    from seamline_postgres._connection import Connection


class Pool:
    """It is as large as its most demanding user asks. Take one of its `slots` before you take or make a connection."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.slots = Slots()
        self.lock_takers = Slots()  # a part of the slots, so that a queue for a lock never fills the pool
        self.keeper = Keeper(address)
        self.blocking_read = threading.Lock()  # held while `read_blocking` has its own connection
        self.unreachable: Failure | None = None
        self._pid = os.getpid()
        self._sizes: list[int] = []
        self._idle: list[Connection] = []
        self._lock = threading.Lock()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child, which must leave its parent's pool alone."""
        return self._pid != os.getpid()

    def join(self, size: int) -> None:
        with self._lock:
            self._sizes.append(size)
            self._resize()

    def leave(self, size: int) -> None:
        with self._lock:
            self._sizes.remove(size)
            self._resize()

    def _resize(self) -> None:
        size = max(self._sizes, default=0)
        while len(self._idle) > size:
            self._idle.pop().close()
        self.slots.resize(max(size, 1))  # those who still queue then learn that their journal is closed
        self.lock_takers.resize(max(size // 4, 1))

    def take(self, settings: object) -> Connection | None:
        """An idle connection, if possible one that has these settings already. None if a new one may be made."""
        with self._lock:
            for db in reversed(self._idle):
                if db.settings == settings:
                    self._idle.remove(db)
                    return db
            is_full = len(self._idle) + self.slots.taken > max(self._sizes, default=0)
            return self._idle.pop(0) if self._idle and is_full else None

    def give_back(self, db: Connection) -> None:
        with self._lock:
            if db.idle and len(self._idle) < max(self._sizes, default=0):
                self._idle.append(db)
            else:
                db.close()

    def drop_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()


_pools: WeakValueDictionary[object, Pool] = WeakValueDictionary()
_finding = threading.Lock()


def pool_for(address: Address) -> Pool:
    with _finding:
        return _pools.setdefault(frozenset(address.parameters.items()), Pool(address))


def _start_afresh() -> None:
    global _finding
    _finding = threading.Lock()  # another thread may have held it
    _pools.clear()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_start_afresh)
