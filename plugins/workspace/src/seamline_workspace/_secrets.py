"""Which files usually hold credentials, by their names alone."""

import re
from pathlib import PurePath

from seamline_workspace._root import Place

_SECRET_FOLDERS = frozenset({".aws", ".azure", ".gnupg", ".kube", ".ssh"})
_SECRET_IN_FOLDER = {".git": "config", ".docker": "config.json", "gh": "hosts.yml"}
_SECRET_ENDINGS = (
    ".env", ".jks", ".kdbx", ".key", ".keystore", ".p12", ".p8", ".pem", ".pfx", ".ppk", ".tfstate", ".tfstate.backup",
    ".tfvars", ".tfvars.json",
)  # fmt: skip
_SECRET_NAME = re.compile(
    r"\.(env(rc)?|dev\.vars)([-._~].*)?|id_(rsa|dsa|ecdsa|ed25519).*|\.?credentials(\.(json|toml|ya?ml|tfrc\.json))?"
    r"|\.secrets|\.?secrets\.(json|toml|ya?ml)|\.?token\.(json|pickle)|\.token|auth\.json|client_secret.*\.json"
    r"|application_default_credentials\.json|local\.settings\.json|kubeconfig|rclone\.conf|[._]netrc"
    r"|\.(boto|dockercfg|git-credentials|htpasswd|my\.cnf|npmrc|pgpass|pypirc|s3cfg|terraformrc|vault-token)"
    r"|\.(bash|zsh|psql|mysql)_history",
    re.DOTALL,
)
_PUBLIC_ENDINGS = (".dist", ".example", ".pub", ".sample", ".template")


def is_secret(place: Place) -> bool:
    """Whether the target, or the name by which it was reached, is one that usually holds credentials."""
    return any(secrets_among(path.parent, [path.name]) for path in (place.target, PurePath(place.given)))


def secrets_among(folder: PurePath, names: list[str]) -> set[str]:
    """Those of a folder's files that usually hold credentials. Case is ignored, as some file systems ignore it."""
    if not _SECRET_FOLDERS.isdisjoint(map(str.casefold, folder.parts)) or folder.parts[:2] == ("/", "proc"):
        return set(names)
    special = _SECRET_IN_FOLDER.get(folder.name.casefold())
    return {
        name
        for name, folded in zip(names, map(str.casefold, names), strict=True)
        if (folded.endswith(_SECRET_ENDINGS) or folded == special or _SECRET_NAME.fullmatch(folded))
        and not folded.endswith(_PUBLIC_ENDINGS)
    }
