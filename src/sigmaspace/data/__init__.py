"""The user's data: reading it, standardising it, and writing samples in its form."""
