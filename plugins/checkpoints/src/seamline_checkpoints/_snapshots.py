"""Taking a snapshot, and deciding whose its changes are.

A session watches a folder while its calls run. What changes while nobody watches is the user's, and is not recorded.
Watches are stored, so that they outlast a crash and other processes see them.
"""

import os
from typing import NamedTuple

from seamline_checkpoints._scan import Entry, Scan, Scope
from seamline_checkpoints._store import Session, Tables, overlap

_ABANDONED = 0


class Snapshot(NamedTuple):
    stamp: bytes
    entries: dict[str, Entry]


def take_snapshot(
    tables: Tables, root: str, scope: Scope, *, closing: int | None = None, last: Snapshot | None = None
) -> Snapshot:
    """Record what has changed for each watch of the folder, and end the caller's own, which is `closing`.

    The caller's `last` snapshot saves reading the stored one, unless somebody has changed that since.
    """
    db, folder = tables.db, tables.folder(root)
    if last and db.execute("SELECT 1 FROM folders WHERE id = ? AND stamp = ?", [folder, last.stamp]).fetchone():
        old = last.entries
    else:
        rows = db.execute("SELECT path, signature, kind, mode, blob FROM files WHERE folder = ?", [folder])
        old = {os.fsdecode(row[0]): Entry._make(row[1:]) for row in rows}
    watches = db.execute("SELECT checkpoint, pid, sure FROM watches WHERE folder = ?", [folder]).fetchall()
    scan = Scan(root, scope, old, bool(watches), tables.save)
    scan.run()

    changes = list(scan.changes()) if watches else []
    for checkpoint, pid, sure in watches:
        is_own = checkpoint == closing
        tables.add_changes(checkpoint, (change._replace(sure=is_own and bool(sure)) for change in changes))
        if is_own or not _is_alive(pid):
            db.execute("DELETE FROM watches WHERE checkpoint = ?", [checkpoint])

    db.executemany("DELETE FROM files WHERE folder = ? AND path = ?", ((folder, os.fsencode(x)) for x in scan.gone))
    touched = ((folder, os.fsencode(path), *entry) for path, entry in scan.touched.items())
    db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", touched)
    stamp = os.urandom(8)
    db.execute("UPDATE folders SET stamp = ? WHERE id = ?", [stamp, folder])
    return Snapshot(stamp, scan.new)


def watch(tables: Tables, session: Session, root: str, checkpoint: int, sure: bool) -> None:
    """From the snapshot that was just taken on, the folder's changes go into this checkpoint."""
    has_rivals = disturb(tables, root)
    values = [checkpoint, tables.folder(root), *session, os.getpid(), sure and not has_rivals]
    tables.db.execute("INSERT INTO watches VALUES (?, ?, ?, ?, ?, ?)", values)


def disturb(tables: Tables, root: str) -> bool:
    """Tell those who watch any of these files that somebody else changes them too. Gives whether there are any."""
    rows = tables.db.execute("SELECT checkpoint, root, pid FROM watches JOIN folders ON folder = folders.id").fetchall()
    rivals = [(checkpoint,) for checkpoint, other, pid in rows if overlap(os.fsdecode(other), root) and _is_alive(pid)]
    tables.db.executemany("UPDATE watches SET sure = 0 WHERE checkpoint = ?", rivals)
    return bool(rivals)


def abandon(tables: Tables, session: Session) -> list[str]:
    """For the holder of the session's lease: any watch of the session was left by a crash. Gives their folders."""
    tables.db.execute("UPDATE watches SET pid = ? WHERE tenant = ? AND session_id = ?", [_ABANDONED, *session])
    sql = "SELECT DISTINCT root FROM watches JOIN folders ON folder = folders.id WHERE tenant = ? AND session_id = ?"
    return [os.fsdecode(root) for (root,) in tables.db.execute(sql, session)]


def _is_alive(pid: int) -> bool:
    if pid == _ABANDONED:
        return False
    try:
        os.kill(pid, 0)  # this sends no signal
    except OSError:
        return False
    return True
