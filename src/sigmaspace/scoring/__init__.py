"""Judging a model by data: its likelihood, and how near its samples come to real examples."""
