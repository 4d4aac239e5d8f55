"""Captions and prompts as a condition."""
