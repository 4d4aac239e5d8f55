"""Spelling the names of classes and files one way, so that they can be matched."""

import unicodedata
from pathlib import Path


def tidy(text: str) -> str:
    """Compose accents, which macOS stores apart from their letters, and strip surrounding spaces."""
    return unicodedata.normalize("NFC", text).strip()


def stem_of(name: Path) -> str:
    """A file's relative path without its suffix. Two files are a pair if they share it."""
    return tidy(name.with_suffix("").as_posix())
