"""The measures of a synthetic table."""
