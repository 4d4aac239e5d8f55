"""Teaching a copy of a model to sample in one or two steps."""
