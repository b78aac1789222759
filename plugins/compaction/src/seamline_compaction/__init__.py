"""Keeps long sessions within the model's context window."""

from seamline_compaction._plugin import Compaction, CompactionSeams

__all__ = ["Compaction", "CompactionSeams"]
