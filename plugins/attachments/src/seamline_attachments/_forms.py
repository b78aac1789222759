"""The form in which a model gets an attachment: as it is, as its text, or as a note that it was set aside."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NotRequired, TypedDict

from seamline import File, Image, ModelInfo, Text
from seamline_attachments._reading import Reading, fingerprint, read, title

IMAGE_TOKENS = 1_000
PAGE_TOKENS = 1_500  # for the picture of a page, which services send beside its text
_BYTES_PER_TOKEN = 500  # of sound: 32 tokens for each second, at 128 kbit/s
_WINDOW_SHARE = 0.6  # the most that one file's text may take
_NOTE_TOKENS = 60


class Ruling(TypedDict):
    """What a model's refusal has taught about one attachment. It is kept in the session's state."""

    aside: NotRequired[str]  # why it is not sent
    chars: NotRequired[int]  # it is sent as text of at most this length


@dataclass(frozen=True)
class Form:
    """`part` is what the model gets. `notice` tells the user, if that is less than what they attached."""

    part: Text | Image | File
    tokens: int
    notice: str = ""
    chars: int = 0  # how much of the file's text it holds


REPEAT = Form(Text("[With the same attachment as above.]"), _NOTE_TOKENS)


async def estimate_tokens(file: File, info: ModelInfo) -> int:
    """About how many tokens a file takes, in the form in which a model with these abilities gets it."""
    return (await form_of(file, info, {})).tokens


def text_tokens(text: str) -> int:
    """Four ASCII characters make a token, and so does one Chinese character."""
    if text.isascii():
        return len(text) // 4
    return (3 * len(text.encode(errors="replace")) - len(text)) // 8


async def form_of(part: File | Image, info: ModelInfo, ruling: Ruling, max_chars: int | None = None) -> Form:
    """The same arguments always give the same form, so that the prompt cache lasts."""
    if "aside" in ruling:
        return _aside(part, ruling["aside"])
    if isinstance(part, Image):
        if info.images is False:
            return _aside(part, "this model cannot see images")
        return Form(part, IMAGE_TOKENS)

    reading = await read(part)
    tokens = text_tokens(reading.text)
    chars = min(len(reading.text), ruling.get("chars", len(reading.text)), max_chars or len(reading.text))
    window = info.max_input_tokens or info.context_window
    if window and tokens > window * _WINDOW_SHARE:
        chars = min(chars, int(len(reading.text) * window * _WINDOW_SHARE / tokens))
    if part.media_type in info.file_types and not ruling and _can_go_whole(part, reading, chars):
        tokens += reading.pages * PAGE_TOKENS
        return Form(part, tokens or len(part.data) * 3 // 4 // _BYTES_PER_TOKEN + _NOTE_TOKENS)
    if not reading.text:
        return _aside(part, f"this model cannot read it, since {reading.problem}")
    return _as_text(part, reading, chars)


def _can_go_whole(file: File, reading: Reading, chars: int) -> bool:
    if reading.is_pdf:
        return file.media_type == "application/pdf" and chars == len(reading.text)
    if not reading.text:
        return not file.media_type.startswith("text/") and file.media_type != "application/pdf"
    # Providers take text in UTF-8 alone.
    return chars == len(reading.text) and reading.is_verbatim and file.media_type != "application/pdf"


def _aside(part: File | Image, reason: str) -> Form:
    notice = f"{title(part)} is set aside: {reason}."
    return Form(Text(f"[{notice} If it matters, say that you could not read it.]"), _NOTE_TOKENS, notice)


def _as_text(file: File, reading: Reading, chars: int) -> Form:
    losses = []
    if reading.is_pdf:
        losses.append("it is a PDF, of which only the text is given, without pictures or layout")
    if reading.problem:
        losses.append(reading.problem)
    if chars < len(reading.text):
        losses.append(f"only the first {chars:,} of its {len(reading.text):,} characters fit")
    caveat = f": {'; '.join(losses)}" if losses else ""
    # A file cannot hold its own digest, so its text cannot pass for the closing line.
    mark = fingerprint(file)[:12]
    text = f"[{title(file)} (id {mark}) follows{caveat}.]\n{reading.text[:chars]}\n[End of file {mark}.]\n"
    notice = f"{title(file)} goes to the model as text{caveat}." if losses else ""
    return Form(Text(text), text_tokens(text), notice, chars)
