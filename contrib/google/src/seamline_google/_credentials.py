"""Access tokens for Vertex, from google-auth. It is imported only once a token is needed."""

from __future__ import annotations

import json
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from seamline import ConfigError, ModelError

if TYPE_CHECKING:
    import httpx

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
REMEDY = (
    "Run `gcloud auth application-default login`, or name a key file in GOOGLE_APPLICATION_CREDENTIALS or the option "
    "google.credentials."
)


class Tokens:
    """From a file, from a google-auth Credentials object or, with None, from Application Default Credentials."""

    def __init__(self, source: object) -> None:
        self._source = source
        self._credentials: Any = None
        self._project: str | None = None
        self._lock = threading.Lock()  # so that many runs at once ask for one token

    async def project(self) -> str | None:
        """The project that the credentials belong to, if they name one."""
        await self._refreshed()
        return self._project

    async def sign(self, request: httpx.Request) -> list[str]:
        """A token that the option `headers` or a plugin gave takes the place of ours."""
        if "authorization" in request.headers:
            return []
        credentials = await self._refreshed()
        headers: dict[str, str] = {}
        credentials.apply(headers)
        for name, value in headers.items():
            request.headers.setdefault(name, value)
        return [headers.get("authorization", "").rpartition(" ")[2]]

    async def _refreshed(self) -> Any:
        if self._credentials is None or not self._credentials.valid:
            await anyio.to_thread.run_sync(self._refresh, abandon_on_cancel=True)
        return self._credentials

    def _refresh(self) -> None:
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        with self._lock:
            try:
                if self._credentials is None:
                    self._load()
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
            except GoogleAuthError as error:
                said = " ".join(str(error.args[0] if error.args else error).split())[:600].removesuffix(".")
                if isinstance(error, TransportError) or error.retryable:
                    raise ModelError(f"Cannot get a token from Google: {said}. Try again.", "transport") from None
                raise ModelError(f"Cannot sign in to Google Cloud: {said}. {REMEDY}", "authentication") from None

    def _load(self) -> None:
        import google.auth
        from google.auth.credentials import Credentials, with_scopes_if_required

        credentials: Any
        if self._source is None:
            credentials, self._project = google.auth.default(scopes=SCOPES)
        elif isinstance(self._source, Path):
            credentials = _service_account(self._source)
            self._project = credentials.project_id
        elif isinstance(self._source, Credentials):
            credentials = with_scopes_if_required(self._source, SCOPES)  # type: ignore[no-untyped-call]
            self._project = getattr(credentials, "project_id", None)
        else:
            kind = type(self._source).__name__
            raise ConfigError(f"google.credentials is a {kind}. Give a file's path, or google-auth's Credentials.")
        self._project = self._project or credentials.quota_project_id
        self._credentials = credentials


def _service_account(path: Path) -> Any:
    from google.oauth2.service_account import Credentials

    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read the file in google.credentials: {error.strerror}. Check the path.") from None
    try:
        return Credentials.from_service_account_info(json.loads(data), scopes=SCOPES)  # type: ignore[no-untyped-call]
    except json.JSONDecodeError as error:
        problem = f"{path} is not a service account's key file: line {error.lineno} is not valid JSON."
        raise ConfigError(f"{problem} Download it again.") from None
    except (ValueError, AttributeError):  # its text may quote the key
        remedy = "Download it again. Name any other kind of credentials in GOOGLE_APPLICATION_CREDENTIALS."
        raise ConfigError(f"{path} is not a service account's key file. {remedy}") from None
