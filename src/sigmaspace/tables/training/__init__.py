"""What a run on a table does differently."""
