"""Text that stands in for a part which a model cannot be given, in the same words for every provider."""

from seamline import File, HostedUse

MAX_HOSTED_CHARS = 4000


def file_as_text(file: File) -> str:
    """A UTF-8 file's content under its name, or a note that the file is left out. `attachments` reads other files."""
    label = f"{file.name or 'attachment'} ({file.media_type})"
    text = "" if file.media_type == "application/pdf" else file.plain_text  # some PDFs are all ASCII
    if not text:
        return f"[A file is left out, since this model cannot read it: {label}.]"
    return f"[File: {label}]\n{text}\n[End of file]"


def hosted_use_as_text(use: HostedUse) -> str:
    """A hosted tool's use, for a model that cannot be given its blocks: another model, or one without that tool."""
    lines = [f"[Used {use.tool}: {use.input[:MAX_HOSTED_CHARS]}".rstrip(": ")]
    if use.output:
        lines.append(f"Result: {use.output[:MAX_HOSTED_CHARS]}")
    return "\n".join(lines) + "]"
