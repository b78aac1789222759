"""Evaluate agents on cases, and replay recorded runs through today's agent."""

__all__: list[str] = []
