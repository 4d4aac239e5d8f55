"""Training: from data and a budget to a run on disk."""
