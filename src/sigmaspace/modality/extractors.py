"""Turning the option `features` into an extractor, for the choices that suit any kind of data."""

import os
from typing import TypeAlias

import torch
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.errors import InputError
from sigmaspace.registry import load_function
from sigmaspace.scoring.features import Extract, Extractor, standardised_values

VALUES = "values"

#: A function, `FILE.py:FUNCTION`, "values", a name that the kind of data knows, or None for the kind's default.
FeatureChoice: TypeAlias = str | os.PathLike[str] | Extract | None


def general_extractor(choice: str | os.PathLike[str] | Extract, codec: BaseCodec) -> Extractor | None:
    """The extractor for a function, `FILE.py:FUNCTION` or "values". None for any other name."""
    if callable(choice):
        return Extractor(getattr(choice, "__name__", type(choice).__name__), choice)
    name = os.fspath(choice)
    if name == VALUES:
        return standardised_values(codec)
    function = load_function(name)
    if function is None:
        return None

    def extract(examples: Tensor) -> Tensor:
        try:
            return torch.as_tensor(function(examples))
        except Exception as error:
            raise InputError(f"{name} failed with {type(error).__name__}: {error}") from error

    return Extractor(name, extract)
