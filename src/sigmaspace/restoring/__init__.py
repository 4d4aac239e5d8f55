"""Restoring measurements: reading them, their operators and noise, and the results."""
