"""Shapes and lists, as messages show them."""

from collections.abc import Sequence


def shape_text(shape: Sequence[int]) -> str:
    """(3, 32, 32) -> "3x32x32"."""
    return "x".join(map(str, shape))


def abbreviate(texts: Sequence[str], limit: int = 10) -> str:
    """The first few texts, separated by commas."""
    shown = ", ".join(texts[:limit])
    return f"{shown}, ..." if len(texts) > limit else shown
