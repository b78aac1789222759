"""The files that a person attaches to a message."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from seamline._config.files import decode_text
from seamline._values.errors import ConfigError

if TYPE_CHECKING:
    from seamline import File, Image

_IMAGE_SUFFIXES = (".gif", ".jpeg", ".jpg", ".png", ".webp")


def attachment_bytes(path: str | os.PathLike[str]) -> bytes:
    """A file's content. It raises ConfigError if that cannot be read, or is more than a message takes."""
    from seamline._values.messages import MAX_FILE_BYTES

    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB. Attach a part that fits.")
    return data


def attachment(data: bytes, name: str) -> Image | File:
    """An image, a PDF, a recording or text. The content decides, since by its suffix a .ts file would be a video."""
    import mimetypes

    from seamline._values.messages import File, Image

    # Readers of PDFs pass over a few bytes before the header, such as a blank line from a web server.
    if data.startswith(b"%PDF-") or (name.lower().endswith(".pdf") and b"%PDF-" in data[:1024]):
        return File.from_bytes(data, "application/pdf", name)
    try:
        return Image.from_bytes(data)
    except ConfigError as error:
        if Path(name).suffix.lower() in _IMAGE_SUFFIXES:
            raise ConfigError(f"{name}: {error}") from None
    try:
        text = decode_text(data, name)
    except ConfigError:
        if b"\0" not in data:  # it is text in another encoding, and the error says how to convert it
            raise
    else:
        if "\0" not in text:
            return File.from_bytes(text.encode(), "text/plain", name)
    media_type = mimetypes.guess_type(name)[0] or ""
    if media_type.startswith("audio/") or media_type == "application/pdf":
        return File.from_bytes(data, media_type, name)
    raise ConfigError(f"{name} is not text, a PDF, an image or a recording. Convert it to one of them.")
