import base64
import gzip
import io

from seamline import Plugin, hookimpl


class Gzipped(Plugin):
    """Let the input guardrails read a compressed text file of up to a million characters."""

    @hookimpl
    def file_text(self, file):
        if file.media_type != "application/gzip":
            return None
        with gzip.open(io.BytesIO(base64.b64decode(file.data)), "rt", errors="replace") as unpacked:
            text = unpacked.read(1_000_001)
        return text if len(text) <= 1_000_000 else None
