"""The store of sessions: its interface, its in-memory form, and the fold that turns entries into state."""
