"""The types of column, which turn cells into one matrix of values and back."""
