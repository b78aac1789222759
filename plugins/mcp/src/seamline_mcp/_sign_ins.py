"""Where sign-ins are kept. Each tenant and each user has a folder, so that erasing them is deleting it."""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path

from seamline import home


def folder_of(tenant: str, user: str) -> Path:
    if not (tenant or user):
        return home() / "mcp"
    return _tenants_folder(tenant) / (_digest(user) if user else "")


def _tenants_folder(tenant: str) -> Path:
    return home() / "mcp" / "tenants" / _digest(tenant)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def erase(tenant: str, user: str | None) -> None:
    """With None, the tenant's and all its users'. The machine's own sign-ins, made with no tenant and no user, stay."""
    folder = folder_of(tenant, user) if user else _tenants_folder(tenant)
    if folder.exists():
        shutil.rmtree(folder)
