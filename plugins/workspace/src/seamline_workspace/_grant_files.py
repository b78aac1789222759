"""Projects' grants. They are under SEAMLINE_HOME, which no clone brings along and no file tool writes unasked.

Each has a file of its own, so that processes which add and remove them at the same time lose nothing.
"""

import hashlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from seamline import ConfigError, home
from seamline_workspace._grants import Grant

FORMAT = 1


@dataclass(frozen=True, order=True)
class Kept:
    """A grant for a project, with whose runs it covers."""

    tenant: str
    user: str
    grant: Grant

    @property
    def path(self) -> Path:
        return _folder(self.tenant, self.user, self.grant.root) / f"{_digest(self.grant.text, self.grant.exact)}.json"

    def store(self) -> None:
        path = self.path
        if path.exists():
            _read(path)  # which refuses a newer format
            return
        try:
            for folder in (home(), path.parents[1], path.parent):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            # It is renamed into place, so that a reader never sees half of it.
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                json.dump({"format": FORMAT, "tenant": self.tenant, "user": self.user, **vars(self.grant)}, file)
            Path(file.name).replace(path)
        except OSError as error:
            remedy = "Set SEAMLINE_HOME to a writable folder."
            raise ConfigError(f"Cannot write {path}: {error.strerror}. {remedy}") from error

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def project_grants(tenant: str, user: str, root: Path) -> list[Grant]:
    return [kept.grant for kept in _read_all(_folder(tenant, user, str(root)), "*.json")]


def all_kept() -> list[Kept]:
    return _read_all(home() / "grants", "*/*.json")


def _read_all(folder: Path, pattern: str) -> list[Kept]:
    return sorted(filter(None, map(_read, folder.glob(pattern))))


def _read(path: Path) -> Kept | None:
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > FORMAT:
            raise ConfigError(f"{path} was written by a newer Seamline. Upgrade this one.")
        return Kept(data["tenant"], data["user"], Grant(data["root"], data["text"], data["exact"]))
    except FileNotFoundError:  # it has just been taken back
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"Cannot read the grant {path}: {error}. Delete it.") from error


def _folder(tenant: str, user: str, root: str) -> Path:
    return home() / "grants" / _digest(tenant, user, root)


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]
