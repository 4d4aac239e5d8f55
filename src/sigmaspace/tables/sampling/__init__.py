"""Sampling rows, with some of their cells known."""
