"""Building an agent from files, and describing one. Nothing here is needed to run it."""
