"""What is allowed, asked about or denied. Decisions only: nothing here touches the disk."""

import re
from pathlib import PurePath
from typing import Literal

from seamline_workspace._root import Place, Root

Mode = Literal["readonly"]
Access = Literal["read", "browse"]
"""To `browse` is to list or search, which never shows what a secret file holds."""
Decision = Literal["allow", "ask", "deny"]
Zone = Literal["inside", "secret", "outside"]

_MODES: dict[Mode, dict[Access, dict[Zone, Decision]]] = {
    "readonly": {
        "read": {"inside": "allow", "secret": "ask", "outside": "deny"},
        "browse": {"inside": "allow", "secret": "allow", "outside": "deny"},
    },
}

_SECRET_FOLDERS = frozenset({".aws", ".azure", ".gnupg", ".kube", ".ssh"})
_SECRET_IN_FOLDER = {".git": "config", ".docker": "config.json", "gh": "hosts.yml"}
_SECRET_ENDINGS = (".env", ".jks", ".key", ".keystore", ".p12", ".pem", ".pfx", ".ppk", ".tfstate", ".tfvars")
_SECRET_NAME = re.compile(
    r"\.env(rc)?([-._~].*)?|id_(rsa|dsa|ecdsa|ed25519).*|\.?credentials(\.(json|toml|ya?ml))?"
    r"|\.?secrets\.(json|toml|ya?ml)|\.(git-credentials|htpasswd|netrc|npmrc|pgpass|pypirc)|.*\.tfstate\.backup",
    re.DOTALL,
)
_PUBLIC_ENDINGS = (".dist", ".example", ".pub", ".sample", ".template")


def decide(mode: Mode, access: Access, root: Root, place: Place) -> tuple[Decision, str]:
    """The decision, and the reason to give if it is not "allow"."""
    decisions = _MODES[mode][access]
    if not root.holds(place.target):
        return decisions["outside"], f"{place} leads outside the workspace. Use a relative path that stays inside it."
    if is_secret(place):
        return decisions["secret"], f"{place} may hold secrets, which reading it would send to the model."
    return decisions["inside"], ""


def is_secret(place: Place) -> bool:
    """Whether the target, or the name by which it was reached, is one that usually holds credentials."""
    return any(secrets_among(path.parent, [path.name]) for path in (place.target, PurePath(place.given)))


def secrets_among(folder: PurePath, names: list[str]) -> set[str]:
    """Those of a folder's files that usually hold credentials. Case is ignored, as some file systems ignore it."""
    if not _SECRET_FOLDERS.isdisjoint(map(str.casefold, folder.parts)):
        return set(names)
    special = _SECRET_IN_FOLDER.get(folder.name.casefold())
    return {
        name
        for name, folded in zip(names, map(str.casefold, names), strict=True)
        if (folded.endswith(_SECRET_ENDINGS) or folded == special or _SECRET_NAME.fullmatch(folded))
        and not folded.endswith(_PUBLIC_ENDINGS)
    }
