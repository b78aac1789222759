"""A PDF in the workspace, as text. The file itself never leaves, since secrets could not be withheld from it."""

import os

from anyio import from_thread

from seamline import File, ToolError
from seamline_attachments import read
from seamline_workspace._root import Place

MAX_PDF_BYTES = 20_000_000


def is_pdf(head: bytes) -> bool:
    return head[:1024].decode("utf-8-sig", "replace").lstrip().startswith("%PDF-")


def pdf_text(descriptor: int, place: Place) -> str:
    """Call it in a worker thread."""
    size = os.fstat(descriptor).st_size
    if size > MAX_PDF_BYTES:
        raise ToolError(f"{place} is a PDF of {size:,} bytes. The limit is {MAX_PDF_BYTES:,}: split it.")
    reading = from_thread.run(read, File.from_bytes(os.pread(descriptor, size, 0), "application/pdf"))
    if not reading.text:
        raise ToolError(f"{place} cannot be read, since {reading.problem}.")
    missing = f" It is incomplete: {reading.problem}." if reading.problem else ""
    return f"[This is a PDF's text, without its pictures. It cannot be edited.{missing}]\n{reading.text}"
