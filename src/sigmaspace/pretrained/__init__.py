"""Frozen networks that a model names and does not hold, and fetching them from the Hub."""
