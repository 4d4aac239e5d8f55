"""What a report shows of a table."""
