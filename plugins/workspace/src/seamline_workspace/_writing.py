"""A change to one file: worked out first, and then made all at once or not at all."""

import os
import stat
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from seamline import ToolError
from seamline_workspace._approvals import fingerprint
from seamline_workspace._diffs import diff
from seamline_workspace._editing import MAX_FILE_BYTES, edited, rewritten
from seamline_workspace._names import show
from seamline_workspace._root import Place, Root
from seamline_workspace._secrets import is_secret
from seamline_workspace._text import Decoded
from seamline_workspace._withholding import MARK, Withholder

MAX_EDITS = 100
ONE_AT_A_TIME = threading.Lock()
"""Held from reading a file to replacing it, so that concurrent runs do not undo each other's edits."""


@dataclass(frozen=True)
class Original:
    """A file as it is now. `data` and `status` are None if it does not exist."""

    root: Root
    place: Place
    data: bytes | None
    status: os.stat_result | None

    @classmethod
    def of(cls, root: Root, place: Place) -> "Original":
        with root.explaining(place, "written"):
            try:
                with root.file(root.parts(place.target)) as descriptor, open(descriptor, "rb", closefd=False) as file:
                    if (status := os.fstat(descriptor)).st_size > MAX_FILE_BYTES:
                        raise ToolError(f"{place} is over {MAX_FILE_BYTES:,} bytes. Change it with a command.")
                    return cls(root, place, file.read(MAX_FILE_BYTES + 1), status)
            except FileNotFoundError:
                return cls(root, place, None, None)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.place, b"" if self.data is None else b"=" + self.data)

    def holding(self, data: bytes) -> "Original":
        return replace(self, data=data)

    def changed(self, arguments: Mapping[str, Any], withhold: Withholder) -> tuple[bytes, str]:
        """What a call of write_file or edit_file makes of it, and what to tell the model."""
        place = self.place
        if place.given.endswith("/"):
            raise ToolError(f"{place} names a folder. Name a file: its folders are made with it.")
        if self.status and not self.status.st_mode & 0o222:
            raise ToolError(f"{place} is marked read-only. Leave it, or have its permissions changed.")
        if "content" in arguments:
            self._refuse_new_marks(arguments["content"])
            data = rewritten(self.data or b"", arguments["content"])
            if len(data) > MAX_FILE_BYTES:
                raise ToolError(f"The content is over {MAX_FILE_BYTES:,} bytes. Write smaller files.")
            return data, f"{'Created' if self.data is None else 'Replaced'} {place}: {len(data):,} bytes."
        if self.data is None:
            raise ToolError(f"{place} does not exist. {self.root.hint(place.target)} write_file creates a file.")
        edits = _edits_in(arguments)
        data, places = self.data, 0
        for number, edit in enumerate(edits, 1):
            try:
                data, count = edited(
                    data, str(place), edit["old"], edit["new"], bool(edit.get("replace_all")), withhold
                )
                self._refuse_new_marks(edit["new"])
            except ToolError as error:
                if len(edits) == 1:
                    raise
                raise ToolError(f"Edit {number} of {len(edits)} failed, so none was made. {error}") from None
            places += count
        return data, f"Edited {place}" + (f" in {places} places." if places > 1 else ".")

    def _refuse_new_marks(self, text: str) -> None:
        """A copy that the model makes of a file would otherwise have the mark in place of the key."""
        if MARK not in text:
            return
        decoded = Decoded.of(self.data or b"")
        if decoded is None or MARK not in decoded.text:
            raise ToolError(
                f"{MARK} stands for a key that you were not shown, and writing it would lose the key. "
                "Leave that text alone with edit_file, or copy the file with a command."
            )

    def diff(self, data: bytes, withhold: Withholder, name: str = "") -> str:
        secret = bool(self.data) and is_secret(self.place)
        return diff(name or show(str(self.place.target)), self.data, data, secret, withhold)

    def replace(self, data: bytes) -> None:
        *parents, name = self.root.parts(self.place.target)
        draft, status = f".seamline-{os.urandom(8).hex()}.tmp", self.status
        with self.root.explaining(self.place, "written"), self.root.folder(tuple(parents), create=True) as folder:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if status else 0o666, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    if status:
                        with suppress(OSError):  # only root may give a file away
                            os.fchown(descriptor, status.st_uid, status.st_gid)
                        os.fchmod(descriptor, stat.S_IMODE(status.st_mode) & 0o777)
                    os.fsync(descriptor)
                if _version(_status(name, folder)) != _version(status):
                    raise ToolError(f"{self.place} has just been changed by something else. Read it, and try again.")
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(draft, dir_fd=folder)
                raise
            with suppress(OSError):  # some file systems cannot sync a folder
                os.fsync(folder)


def _edits_in(arguments: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A call's `edits`, or else its `old` and `new`. Gates judge the one or the other, so a call cannot mix them."""
    edits = list(arguments["edits"])
    if not edits:
        if arguments["new"] is None:
            raise ToolError('Give `old` and `new`, or `edits`. To delete the text, give "" as `new`.')
        return [arguments]
    single = (arguments["old"], arguments["new"] or "", arguments["replace_all"])
    # As a gate gets the call, it repeats one of its edits.
    if any(single) and all(single != (edit["old"], edit["new"], bool(edit.get("replace_all"))) for edit in edits):
        raise ToolError("With `edits`, give `old`, `new` and `replace_all` in each edit, and not beside them.")
    if len(edits) > MAX_EDITS:
        raise ToolError(f"A call takes {MAX_EDITS} edits. Make several calls, or use write_file.")
    return edits


def _status(name: str, folder: int) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def _version(status: os.stat_result | None) -> object:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)
