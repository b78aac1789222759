"""The conversation with one running server: what it can do, what it has been shown, and what it finds wrong."""

import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import anyio

from seamline import ToolError
from seamline_lsp._changes import Snapshot, changes, snapshot
from seamline_lsp._connection import Connection, Lost, Refused
from seamline_lsp._options import Server, language_of
from seamline_lsp._problems import Problem, problems_in
from seamline_lsp._source import Source, path_of
from seamline_lsp._withheld import stand_in_for, withheld_sources
from seamline_workspace import Files

MAX_OPEN = 20
_COLD_START = 4  # times the usual wait, for the first diagnostics, which follow the loading of the project
_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True, "relativePatternSupport": True},
    },
    "textDocument": {
        "synchronization": {"didSave": True},
        "definition": {"linkSupport": True},
        "references": {},
        "hover": {"contentFormat": ["plaintext", "markdown"]},
        "completion": {"completionItem": {"snippetSupport": False}},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {"dynamicRegistration": False},
    },
}
_ACKNOWLEDGED = frozenset({
    "client/registerCapability", "client/unregisterCapability", "window/showMessageRequest",
    "window/workDoneProgress/create", "workspace/diagnostic/refresh",
})  # fmt: skip


@dataclass(frozen=True)
class Patience:
    """The plugin's options of these names."""

    timeout: float
    push_timeout: float
    push_quiet: float


@dataclass
class _Document:
    source: Source
    version: int
    shown_at: float
    pushed: list[Any] | None = None
    """What the server has published about this version."""
    was_clean: bool = False
    """Whether its last word on an earlier version was that nothing is wrong."""


class Client:
    """For one caller at a time."""

    def __init__(self, server: Server, root: Path, patience: Patience) -> None:
        self._server, self._root, self._patience = server, root, patience
        self.connection = Connection(self._handle, patience.timeout)
        self._capabilities: dict[str, Any] = {}
        self._documents: dict[Path, _Document] = {}  # the last used comes last
        self._withheld: set[Path] = set()  # these are open too, with stand-ins for their text
        self._disk: Snapshot = {}
        self._versions, self._stirred_at = count(1), 0.0
        self._folders = [{"uri": root.as_uri(), "name": root.name}]
        self.ready = self._warm = False

    async def initialize(self) -> None:
        self._disk = await anyio.to_thread.run_sync(snapshot, self._root)
        params = {
            "processId": os.getpid(),
            "clientInfo": {"name": "seamline"},
            "rootUri": self._root.as_uri(),
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._server.initialization_options,
        }
        self._capabilities = dict((await self.connection.request("initialize", params))["capabilities"])
        self.connection.notify("initialized", {})
        if self._server.settings:
            self.connection.notify("workspace/didChangeConfiguration", {"settings": self._server.settings})
        self.ready = True

    async def shut_down(self) -> None:
        with anyio.move_on_after(1), suppress(Lost, Refused):
            if self.ready:
                await self.connection.request("shutdown")
                self.connection.notify("exit")
                while not self.connection.lost:
                    await anyio.sleep(0.01)

    def can(self, feature: str) -> bool:
        return self._capabilities.get(f"{feature}Provider") not in (None, False)

    async def ask(self, feature: str, params: dict[str, Any]) -> Any:
        if not self.can(feature):
            raise Refused(f"it does not offer {feature}. Use search_files and read_file")
        return await self.connection.request(f"textDocument/{feature}", params)

    @property
    def has_stand_ins(self) -> bool:
        return bool(self._withheld)

    @property
    def has_empty_stand_ins(self) -> bool:
        return not all(map(stand_in_for, self._withheld))

    @property
    def sources(self) -> list[Source]:
        return [document.source for document in self._documents.values()]

    async def catch_up(self, files: Files) -> None:
        """Tell the server what has changed on the disk. Afterwards, only files that this run may read are open."""
        paths = list(self._documents)

        def look() -> tuple[Snapshot, dict[Path, Source], set[Path]]:
            sources = {}
            for path in paths:
                with suppress(ToolError):
                    sources[path] = Source.read(files, path)
            return snapshot(self._root), sources, withheld_sources(files, self._server.extensions)

        disk, sources, withheld = await anyio.to_thread.run_sync(look)
        readable = [path for path in paths if path in sources and sources[path].path == path]
        for path in paths:
            # What the server has published about an open file may quote one that is now withheld.
            if path not in readable or withheld - self._withheld:
                self._close(path)
        self._withhold(withheld)
        for path in readable:
            self.show(sources[path])
        if events := changes(self._disk, disk):
            self._tell("workspace/didChangeWatchedFiles", {"changes": events})
        self._disk = disk

    def show(self, source: Source, saved: bool = True) -> None:
        old, uri = self._documents.pop(source.path, None), source.path.as_uri()
        if old and old.source.text == source.text:
            self._documents[source.path] = old
            return
        self._documents[source.path] = new = _Document(source, next(self._versions), anyio.current_time())
        named = {"uri": uri, "version": new.version}
        if not old:
            named |= {"languageId": language_of(self._server, source.path), "text": source.text}
            self._tell("textDocument/didOpen", {"textDocument": named})
            if len(self._documents) > MAX_OPEN:
                self._close(next(iter(self._documents)))
            return
        new.was_clean = old.was_clean if old.pushed is None else not old.pushed
        self._tell("textDocument/didChange", {"textDocument": named, "contentChanges": [{"text": source.text}]})
        sync = self._capabilities.get("textDocumentSync")
        if saved and isinstance(sync, dict) and sync.get("save") not in (None, False):
            self._tell("textDocument/didSave", {"textDocument": {"uri": uri}, "text": source.text})

    async def problems(self, source: Source, trust_silence: bool = False) -> list[Problem] | None:
        """Those of an open file. None if the server only pushes them, and has said nothing about this text.

        Some say nothing while a clean file stays clean, which `trust_silence` takes for an answer.
        """
        document = self._documents[source.path]
        if self.can("diagnostic"):
            report = await self.ask("diagnostic", {"textDocument": {"uri": source.path.as_uri()}})
            return problems_in(source, [*(report or {}).get("items", ()), *(document.pushed or ())])
        patience, began = self._patience, anyio.current_time()
        seconds = patience.push_timeout * (1 if self._warm else _COLD_START)
        self._warm = True
        while (now := anyio.current_time()) < began + seconds:
            self.connection.check()
            expected = document.pushed is None and now < document.shown_at + seconds
            if not expected and now >= self._stirred_at + patience.push_quiet:  # many publish in stages
                break
            await anyio.sleep(0.01)
        if document.pushed is None:
            return [] if trust_silence and document.was_clean else None
        return problems_in(source, document.pushed)

    def _withhold(self, paths: set[Path]) -> None:
        for path in self._withheld - paths:
            self._tell("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})
        for path in paths - self._withheld:
            document = {"uri": path.as_uri(), "version": next(self._versions), "text": stand_in_for(path)}
            document["languageId"] = language_of(self._server, path)
            self._tell("textDocument/didOpen", {"textDocument": document})
        self._withheld = paths

    def _close(self, path: Path) -> None:
        del self._documents[path]
        self._tell("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})

    def _tell(self, method: str, params: dict[str, Any]) -> None:
        self._stirred_at = anyio.current_time()
        self.connection.notify(method, params)

    def _handle(self, method: str, params: Any) -> Any:
        match method:
            case "textDocument/publishDiagnostics":
                document = self._documents.get(path_of(params["uri"]) or Path())
                if document and params.get("version") in (None, document.version):
                    document.pushed, self._stirred_at = list(params["diagnostics"]), anyio.current_time()
            case "workspace/configuration":
                return [self._setting(item.get("section")) for item in params["items"]]
            case "workspace/workspaceFolders":
                return self._folders
            case "workspace/applyEdit":
                return {"applied": False}
            case _ if method not in _ACKNOWLEDGED:
                raise LookupError(method)
        return None

    def _setting(self, section: str | None) -> Any:
        value: Any = self._server.settings
        for key in section.split(".") if section else ():
            value = value.get(key) if isinstance(value, dict) else None
        return value
