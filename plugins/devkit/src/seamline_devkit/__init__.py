"""Commands for writing and checking plugins and agent files."""
