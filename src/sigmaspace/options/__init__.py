"""Each option of each command, declared once. Nothing here imports torch, so that `--help` is instant."""
