"""The options, which the plugin and the journal share."""

from __future__ import annotations

from pydantic import Field, SecretStr

from seamline import Plugin


class Options(Plugin):
    url: SecretStr
    """The database, as a postgresql:// URL or as libpq's keywords."""
    namespace: str = Field(default="seamline", pattern=r"^[a-z_][a-z0-9_]{0,62}$")
    """The PostgreSQL schema that holds the tables."""
    lease_seconds: float = Field(default=30, ge=0.1, le=86_400)
    """How long a writer that died or stalled keeps its session."""
    # These three may differ between machines, so they are no part of a run's policy.
    pool_size: int = Field(default=8, ge=1, le=1_000, exclude=True)
    """The most connections of this process to the address. One more listens and renews leases."""
    retry_seconds: float = Field(default=30, ge=0, le=3_600, exclude=True)
    """How long to keep trying when the server is lost."""
    timeout_seconds: float = Field(default=30, gt=0, le=3_600, exclude=True)
    """How long one statement may take."""
