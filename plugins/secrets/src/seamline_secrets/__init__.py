"""Secrets that the model uses by placeholder, and never sees."""

from seamline_secrets._plugin import Secrets
from seamline_secrets._secret import Secret

__all__ = ["Secret", "Secrets"]
