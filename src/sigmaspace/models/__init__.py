"""`Model` with its public methods, and loading, importing and exporting it."""
