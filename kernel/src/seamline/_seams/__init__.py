"""Plugins and seams: finding plugins, ordering their hooks, calling them, and holding their resources."""
