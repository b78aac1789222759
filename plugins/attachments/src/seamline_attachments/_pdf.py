"""A script that takes a PDF on standard input, and prints its text as JSON. It imports nothing of ours."""

import io
import json
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any

MAX_MEMORY = 1_500_000_000


def filled_in(page: Any) -> Iterator[str]:
    """What people typed into a page's form fields and comments, which is no part of the page's own text."""
    for reference in page.annotations or ():
        note = reference.get_object()
        field = note if "/T" in note or "/Parent" not in note else note["/Parent"]
        if note.get("/Subtype") == "/Widget":
            if "/V" in field and str(field["/V"]) not in ("", "/Off"):
                yield f"[Form field {field.get('/T', '')}: {str(field['/V']).removeprefix('/')}]"
        elif note.get("/Contents"):
            yield f"[Comment: {note['/Contents']}]"


def extract(data: bytes, max_chars: int, max_seconds: float) -> dict[str, Any]:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(data))
    # Many PDFs are encrypted only to forbid printing, and open with an empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        return {"is_locked": True}
    texts: list[str | None] = []
    length = 0
    for page in reader.pages:
        if length > max_chars or time.process_time() > max_seconds:
            break
        try:
            text = "\n".join([page.extract_text().strip(), *filled_in(page)]).strip()
        except Exception:  # one damaged page must not cost the others
            texts.append(None)
            continue
        texts.append(text[: max_chars + 1])
        length += len(text)
    return {"texts": texts, "pages": len(reader.pages)}


def main() -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    logging.disable()
    json.dump(extract(sys.stdin.buffer.read(), int(sys.argv[1]), float(sys.argv[2])), sys.stdout)


if __name__ == "__main__":
    main()
