"""Keeping the store within its bounds, and erasing a session from it."""

import time
from collections.abc import Iterable

from seamline_checkpoints._store import Session, Tables

_DROPPED = "The snapshot was dropped to keep the store within checkpoints.max_bytes."


def prune(tables: Tables, keep_days: float, max_bytes: int) -> None:
    tables.db.execute("DELETE FROM checkpoints WHERE at < ?", [time.time() - keep_days * 86_400])
    _sweep(tables)
    while size(tables) > max_bytes:
        sql = "SELECT id FROM checkpoints WHERE lost = '' AND id NOT IN (SELECT checkpoint FROM watches) ORDER BY id"
        candidates = tables.db.execute(sql).fetchall()
        if not candidates:
            return
        for (checkpoint,) in candidates[: len(candidates) // 10 + 1]:
            had_changes = tables.db.execute("DELETE FROM changes WHERE checkpoint = ?", [checkpoint]).rowcount
            if had_changes:  # the row stays, so that an undo can say what it lacks
                tables.db.execute("UPDATE checkpoints SET lost = ? WHERE id = ?", [_DROPPED, checkpoint])
            else:
                tables.db.execute("DELETE FROM checkpoints WHERE id = ?", [checkpoint])
        _sweep(tables)


def size(tables: Tables) -> int:
    sql = "SELECT (page_count - freelist_count) * page_size"
    sql += " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    return int(tables.db.execute(sql).fetchone()[0])


def erase(tables: Tables, sessions: Iterable[Session]) -> None:
    """Erase the sessions' checkpoints, except those that a fork holds too."""
    db = tables.db
    if not db.executemany("DELETE FROM holders WHERE tenant = ? AND session_id = ?", sessions).rowcount:
        return
    db.execute("DELETE FROM checkpoints WHERE id NOT IN (SELECT checkpoint FROM holders)")
    # A folder's last snapshot may outlive the session, and has what the session wrote. The next one reads those files
    # again. While the folder is watched they must stay, or they would be taken for new.
    db.execute(
        """DELETE FROM files
        WHERE path IN (SELECT path FROM changes WHERE checkpoint NOT IN (SELECT id FROM checkpoints))
        AND folder NOT IN (SELECT folder FROM watches WHERE checkpoint IN (SELECT id FROM checkpoints))"""
    )
    db.execute("UPDATE folders SET stamp = NULL")
    _sweep(tables)


def _sweep(tables: Tables) -> None:
    """Delete what no checkpoint needs."""
    db = tables.db
    for table in ("holders", "changes", "watches"):
        db.execute(f"DELETE FROM {table} WHERE checkpoint NOT IN (SELECT id FROM checkpoints)")
    needed = "SELECT folder FROM checkpoints WHERE lost = '' UNION SELECT folder FROM watches"
    db.execute(f"UPDATE folders SET stamp = NULL WHERE id NOT IN ({needed})")
    db.execute(f"DELETE FROM files WHERE folder IN (SELECT id FROM folders WHERE id NOT IN ({needed}))")
    db.execute("DELETE FROM folders WHERE id NOT IN (SELECT folder FROM checkpoints)")
    db.execute(
        """DELETE FROM blobs WHERE name NOT IN (
            SELECT blob FROM files UNION ALL SELECT before_blob FROM changes UNION ALL SELECT after_blob FROM changes
        )"""
    )
