"""The text of a file, whatever its media type claims."""

from __future__ import annotations

import base64
import hashlib
import json
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.lowlevel import RunVar

from seamline import Deny, File, Image, Message, Text

MAX_PDF_CHARS = 4_000_000
MAX_PDF_CPU_SECONDS = 20  # after which no further page is begun
MAX_PDF_SECONDS = 60  # after which the process is killed
_MAX_PROCESSES = 4
_MAX_CACHED_CHARS = 50_000_000
_ENTRY_CHARS = 1_000  # what a cached reading counts for, beside its text
_PLAYED = ("audio/", "video/", "image/")

_fingerprints: dict[int, str] = {}  # by id, for as long as each part lives
_readings: dict[str, Reading] = {}  # by fingerprint, the most recently used last
_readings_lock = threading.Lock()
_processes: RunVar[anyio.Semaphore] = RunVar("seamline_attachments.processes")


@dataclass(frozen=True)
class Reading:
    """What could be read of a file.

    `problem` says why there is no text, or why some is missing, as in "it needs a password".
    `hides_text` is true if the file may hold text that is not in `text`. Pictures and sound do not count as text.
    `pages` is 0 for anything but a PDF that could be opened. `is_verbatim` is true if the file is `text` in UTF-8.
    """

    text: str = ""
    problem: str = ""
    hides_text: bool = False
    pages: int = 0
    is_pdf: bool = False
    is_verbatim: bool = False


def fingerprint(part: File | Image) -> str:
    """A digest of the type and the content."""
    found = _fingerprints.get(id(part))
    if found is None:
        found = hashlib.sha256(f"{part.media_type} {part.data}".encode(errors="replace")).hexdigest()[:32]
        _fingerprints[id(part)] = found
        weakref.finalize(part, _fingerprints.pop, id(part), None)
    return found


async def read(file: File) -> Reading:
    """The text of a PDF or a text file. It never blocks the event loop, and a bad file raises nothing."""
    key = fingerprint(file)
    with _readings_lock:
        if key in _readings:
            _readings[key] = _readings.pop(key)
            return _readings[key]
    reading = await _read(file)
    with _readings_lock:
        _readings[key] = reading
        excess = sum(len(each.text) + _ENTRY_CHARS for each in _readings.values()) - _MAX_CACHED_CHARS
        while excess > 0:
            excess -= len(_readings.pop(next(iter(_readings))).text) + _ENTRY_CHARS
    return reading


async def text_of(message: Message) -> str:
    """A message's text, followed by the name and the text of each of its files."""
    texts = [message.text]
    for part in message.result.content if message.result else message.parts:
        if isinstance(part, File):
            texts += [part.name, (await read(part)).text]
    return "\n".join(filter(None, texts))


async def text_to_check(file: File) -> str | Deny:
    """What a `file_text` hook returns: all the file's text, or a denial if some of it cannot be read."""
    reading = await read(file)
    if reading.hides_text:
        return Deny(f"an attached file cannot be checked, since {reading.problem}")
    return reading.text


async def masked_file(file: File, mask: Callable[[str], str]) -> File | Text:
    """The file, with `mask` applied to its name and text. `mask` runs in a thread.

    If the text changes, the result is a text file. If some text cannot be read, and so not masked, it is a note.
    """
    reading = await read(file)
    name, text = await anyio.to_thread.run_sync(lambda: (mask(file.name), mask(reading.text)), abandon_on_cancel=True)
    if reading.hides_text:
        return Text(f"[{title(file.replace(name=name))} is withheld. It cannot be checked: {reading.problem}.]")
    if text == reading.text:
        return file if name == file.name else file.replace(name=name)
    return File(base64.b64encode(text.encode(errors="replace")).decode(), "text/plain", name)


def title(part: File | Image) -> str:
    """What to call an attachment at the start of a sentence. A name stays on one line, inside its quotes."""
    if isinstance(part, Image):
        return "An image"
    if part.name:
        return f"The file {json.dumps(part.name[:200], ensure_ascii=False)}"
    return "A file"


async def _read(file: File) -> Reading:
    try:
        data = await anyio.to_thread.run_sync(base64.b64decode, file.data)
    except ValueError:
        return Reading(problem="its data is not base64", hides_text=True)
    is_pdf = file.media_type == "application/pdf"
    if data.startswith(b"%PDF-") or (is_pdf and b"%PDF-" in data[:1024]):
        return await _read_pdf(data)
    return await anyio.to_thread.run_sync(_read_text, data, file.media_type)


def _read_text(data: bytes, media_type: str) -> Reading:
    import webencodings

    text = webencodings.decode(data, "utf-8", "replace")[0]
    is_clean = "\ufffd" not in text
    is_declared = media_type.startswith("text/") or media_type.endswith(("json", "xml", "yaml", "/rfc822"))
    if is_declared and is_clean and text.count("\0") * 10 < len(text):  # a few are padding, as in a log
        text = text.replace("\0", "")
    if "\0" in text or not (is_clean or is_declared):
        if media_type.startswith("text/"):
            return Reading(problem="it is binary data, or text that is not in UTF-8", hides_text=True)
        problem = f"its type is {media_type[:100]!r}, and it holds no plain text"
        return Reading(problem=problem, hides_text=not media_type.startswith(_PLAYED))
    if not text.strip():
        return Reading(problem="it is empty")
    problem = "" if is_clean else "bytes that are not UTF-8 are shown as \ufffd"
    return Reading(text, problem, is_verbatim=text.encode() == data)


async def _read_pdf(data: bytes) -> Reading:
    """In a process of its own: a PDF can keep a parser busy for hours, and a thread could not be stopped."""
    if _processes.get(None) is None:
        _processes.set(anyio.Semaphore(_MAX_PROCESSES))
    script = str(Path(__file__).with_name("_pdf.py"))
    command = [sys.executable, "-P", script, str(MAX_PDF_CHARS), str(MAX_PDF_CPU_SECONDS)]
    async with _processes.get():
        with anyio.move_on_after(MAX_PDF_SECONDS) as timer:
            done = await anyio.run_process(command, input=data, check=False)
    if timer.cancelled_caught:
        return Reading(problem=f"reading it takes over {MAX_PDF_SECONDS:g} s", hides_text=True, is_pdf=True)
    if done.returncode:
        return Reading(problem="it is a damaged or incomplete PDF", hides_text=True, is_pdf=True)
    found = json.loads(done.stdout)
    if found.get("is_locked"):
        return Reading(problem="it is a PDF that needs a password", hides_text=True, is_pdf=True)
    return _joined(found["texts"], found["pages"])


def _joined(texts: list[str | None], pages: int) -> Reading:
    """`texts` has None for a damaged page, and ends early if the time or the room ran out."""
    damaged = texts.count(None)
    shown = []
    for number, text in enumerate(texts, 1):
        shown.append(f"[Page {number}]\n{text}" if text else f"[Page {number} has no text that can be read.]")
    whole = Text("\n\n".join(shown).replace("\0", "")).text  # without lone surrogates
    problem = ""
    if len(texts) < pages or len(whole) > MAX_PDF_CHARS:
        problem = f"it is too long, and reading stopped at page {len(texts)} of {pages}"
    elif damaged:
        problem = f"{damaged} of its {pages} pages cannot be read"
    if not any(texts):
        scanned = "it is a PDF with no text, such as a scan"
        return Reading(problem=problem or scanned, hides_text=bool(problem), pages=pages, is_pdf=True)
    return Reading(whole[:MAX_PDF_CHARS], problem, bool(problem), pages, is_pdf=True)
