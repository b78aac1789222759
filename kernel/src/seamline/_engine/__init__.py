"""What executes a run. Start with `loop`; `driver` is the way in."""
