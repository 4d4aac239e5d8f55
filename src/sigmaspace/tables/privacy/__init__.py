"""Keeping people out of a table's model: dropping rare values, and treating one person's rows as one."""
