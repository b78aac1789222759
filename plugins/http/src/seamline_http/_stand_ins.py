"""Text that stands in for a part which a model cannot be given, in the same words for every provider."""

import base64
import codecs

from seamline import File, HostedUse

MAX_HOSTED_CHARS = 4000


def file_as_text(file: File) -> str:
    """A text file's content under its name, or a note that any other file is left out."""
    label = f"{file.name or 'attachment'} ({file.media_type})"
    if not file.media_type.startswith("text/") and not file.media_type.endswith(("/json", "/xml", "+json", "+xml")):
        return f"[A file is left out, since this model cannot read it: {label}.]"
    try:
        data = base64.b64decode(file.data)
    except ValueError:
        return f"[A file is left out, since its data is not base64: {label}.]"
    return f"[File: {label}]\n{_decoded(data)}\n[End of file]"


def _decoded(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")  # what Windows programs save


def hosted_use_as_text(use: HostedUse) -> str:
    """A hosted tool's use, for a model that cannot be given its blocks: another model, or one without that tool."""
    lines = [f"[Used {use.tool}: {use.input[:MAX_HOSTED_CHARS]}".rstrip(": ")]
    if use.output:
        lines.append(f"Result: {use.output[:MAX_HOSTED_CHARS]}")
    return "\n".join(lines) + "]"
