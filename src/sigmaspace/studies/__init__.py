"""The framework's claims as figures, each with its numbers, for an exact mixture or for any model."""
