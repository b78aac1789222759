"""The command `kernel acp`, which serves an agent to an editor. It has no Python API."""

__all__: list[str] = []
