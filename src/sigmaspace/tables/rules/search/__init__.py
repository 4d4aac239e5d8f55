"""Finding the rules of a table. Each module proposes one kind, and `Evidence` accepts what chance cannot explain."""
