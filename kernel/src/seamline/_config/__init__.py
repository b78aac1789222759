"""Agent files, presets and `describe`."""
