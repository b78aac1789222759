"""Explaining stored runs, from the journal alone."""
