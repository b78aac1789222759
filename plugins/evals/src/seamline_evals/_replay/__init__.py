"""Feeding a recorded run through today's agent."""
