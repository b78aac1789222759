"""Declaring, finding, ordering and calling plugins. Start with `seams`."""
