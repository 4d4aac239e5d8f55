"""Figures that show what the framework claims."""
