"""Writing a person's file back in the form in which they saved it."""


def encode_like(old: bytes, text: str) -> bytes:
    """The bytes of a new text for a file that holds `old`, with its encoding, byte-order mark and line ends."""
    import webencodings

    old_text, encoding = webencodings.decode(old, "utf-8", errors="strict")
    mark = old.removesuffix(webencodings.encode(old_text, encoding))  # what the decoder left out
    if "\r\n" in old_text:
        text = text.replace("\n", "\r\n")
    return mark + bytes(webencodings.encode(text, encoding))
