"""The rules that a table's rows keep, and the coordinates in which they cannot be broken."""
