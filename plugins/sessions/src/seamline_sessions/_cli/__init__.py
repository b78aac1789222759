"""The commands. Nothing heavy loads before one runs."""
