"""Gemini from Google's own API, and Gemini and Claude from Vertex AI."""

from seamline_google._plugin import Google

__all__ = ["Google"]
