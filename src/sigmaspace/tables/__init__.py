"""Tables of mixed columns: reading them, finding each column's type, and writing rows back in the same spelling."""
