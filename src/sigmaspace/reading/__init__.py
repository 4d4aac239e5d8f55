"""Reading whatever the user points at, of any kind, with its labels and conditions."""
