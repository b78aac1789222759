"""Gets files and images to any model in a form that it takes, and sets aside those that it refuses."""

from seamline_attachments._forms import estimate_tokens
from seamline_attachments._plugin import Attachments
from seamline_attachments._reading import Reading, masked_file, read, text_of, text_to_check

__all__ = ["Attachments", "Reading", "estimate_tokens", "masked_file", "read", "text_of", "text_to_check"]
