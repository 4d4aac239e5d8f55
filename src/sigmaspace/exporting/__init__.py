"""A model in the form that some other program needs."""
