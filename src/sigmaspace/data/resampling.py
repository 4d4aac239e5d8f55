"""The methods by which examples are resized. A codec records the one that its training data went through."""

from typing import Literal

Resample = Literal["nearest", "lanczos", "area"]
