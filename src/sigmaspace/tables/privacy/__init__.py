"""Keeping people out of a table's model: finding what identifies them, standing in for it, and dropping rare values."""
