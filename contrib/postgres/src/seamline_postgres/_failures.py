"""What went wrong with the database, whether to try again, and what to do about it."""

from __future__ import annotations

LOST, TIMED_OUT, REFUSED, UNFIT, CROWDED = "08006", "08T00", "08001", "SL000", "SL004"

_REACH = "Check that the server is running, and the host and port in the option postgres.url."
# libpq gives no code for a failure to connect, so its text has to do.
_CODES_BY_TEXT = {
    "53300": ("too many clients", "too many connections", "connection slots"),
    "57P03": ("the database system is",),
    "28P01": ("authentication failed", "no password supplied"),
    "28000": ("pg_hba.conf", "not permitted to log in", 'FATAL: role "'),
    "42501": ("permission denied for",),
    "3D000": ('FATAL: database "',),
}
_REMEDIES = {
    "08": _REACH,
    "25006": "This is a standby. Name the primary, or list all hosts and add target_session_attrs=read-write.",
    "28": "Check the user and the password in the option postgres.url, and the server's pg_hba.conf.",
    "3D": "Create the database, or correct its name in the option postgres.url.",
    "42501": (
        "The role lacks a right. It needs CONNECT, and CREATE on the database or on the schema {namespace} for the "
        "first start. After that it needs USAGE on that schema, and SELECT, INSERT, UPDATE and DELETE on its tables."
    ),
    "42": (
        "If the address is that of a pooler such as PgBouncer, set its pool_mode to session, or connect to the server "
        "itself: the other modes lose the connection's search_path. Otherwise the schema {namespace} was changed or "
        "dropped, and needs restoring from a backup."
    ),
    "53100": "What was committed is safe. Free some space on the server and resume.",
    "53300": "Lower the option postgres.pool_size, or raise the server's max_connections.",
    "54": "Use shorter ids, or keep such large data in a file.",
    "55P03": "Another connection holds a lock. Look for it in pg_stat_activity.",
    "57014": "Raise the option postgres.timeout_seconds, or look for a lock in pg_stat_activity.",
    "57": _REACH,
    UNFIT: "",
    CROWDED: "Look for code that blocks an event loop, or raise the option postgres.pool_size.",
}


class Failure(Exception):
    """`code` is an SQLSTATE."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(" ".join(text.split()).rstrip("."))
        self.code = code

    @classmethod
    def to_connect(cls, text: str) -> Failure:
        text = " ".join(text.partition("Multiple connection attempts")[0].split())
        codes = (code for code, signs in _CODES_BY_TEXT.items() if any(sign in text for sign in signs))
        return cls(next(codes, REFUSED), text.removeprefix("connection failed: "))

    @property
    def disconnected(self) -> bool:
        return self.code.startswith(("08", "57P", "25P03", "25P04"))

    @property
    def passing(self) -> bool:
        return self.disconnected or self.code in ("40001", "40P01", "53300")

    def remedy(self, namespace: str) -> str:
        remedies = (text for start, text in _REMEDIES.items() if self.code.startswith(start))
        return next(remedies, "Look at the server's log.").format(namespace=namespace)
