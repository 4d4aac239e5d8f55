"""The files that hold arrays, each reader beside its writer."""
