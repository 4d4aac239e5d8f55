"""Continuous conditions: a paired image, or a vector, that each example is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from sigmaspace.data.codec import Codec
from sigmaspace.data.conforming import read_like
from sigmaspace.data.csv_reader import tidy
from sigmaspace.data.dataset import Dataset, is_images, read_dataset
from sigmaspace.data.resizing import Resample
from sigmaspace.errors import InputError, notify
from sigmaspace.maths.denoiser import Condition

MOST_VALUES = 4096


@dataclass(frozen=True)
class Given:
    """How a condition reaches the network.

    One of the same rank as the data is resized to its `grid` and set beside it, as `maps`. Any other
    is a vector of `values`. Both end in a one, so that all zeros can stand for no condition.
    """

    codec: Codec
    grid: Sequence[int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "grid", tuple(self.grid))
        if self.name == "values" and self.width > MOST_VALUES:
            raise InputError(f"A condition needs as many axes as the data, or at most {MOST_VALUES:,} values.")

    @property
    def name(self) -> str:
        return "maps" if len(self.codec.shape) == 1 + len(self.grid) else "values"

    @property
    def width(self) -> int:
        return 1 + (self.codec.shape[0] if self.name == "maps" else math.prod(self.codec.shape))

    def condition(self, examples: Any) -> Condition:
        """The user's conditions [N, ...], as a denoiser takes them."""
        y = 2 * self.codec.encode(examples)  # unit variance, like the network's other input
        if self.name == "values":
            y = y.flatten(1)
        elif y.shape[2:] != self.grid:
            y = functional.interpolate(y, tuple(self.grid), mode=("linear", "bicubic", "trilinear")[len(self.grid) - 1])
        return {self.name: torch.cat([y, torch.ones_like(y[:, :1])], dim=1)}


def read_given(given: Given | None, source: Any, partners: Dataset | None = None) -> np.ndarray | None:
    """The conditions for a trained model, in the order of their `partners` if there are any."""
    if given is None or source is None:
        if given is not None:
            raise InputError(f"This model must be given a condition of shape {given.codec.data_shape} (--given).")
        if source is not None:
            raise InputError("This model was trained with no condition, so it cannot be given one. Leave that out.")
        return None
    size = "x".join(map(str, given.codec.shape[-2:])) if is_images(source) else None
    data = read_like(given.codec, source, size=size, classes=False)
    for note in data.plain_notes:
        notify(f"--given: {note}.")
    return (data if partners is None else paired(partners, data)).examples


def read_partners(data: Dataset, source: Any, resample: Resample | None = None) -> Dataset:
    """The conditions to train with. Images are brought to the size of the examples, and cropped as they were."""
    on_grid = is_images(source) and data.channel_axis is not None
    size = data.examples.shape[-3:-1] if data.channel_axis == "last" else data.examples.shape[-2:]
    given = read_dataset(source, size="x".join(map(str, size)) if on_grid else None, classes=False, resample=resample)
    return paired(data, given)


def paired(data: Dataset, given: Dataset) -> Dataset:
    """`given` in the order of `data`. Files pair by their path without its ending, and rows by their place."""
    if data.files is None or given.files is None or len(data) == len(given) == 1:
        if len(data) != len(given):
            raise InputError(f"There are {len(data):,} examples, but {len(given):,} conditions. Give one for each.")
        return given
    ours, theirs = ([tidy(file.with_suffix("").as_posix()) for file in side.files or ()] for side in (data, given))
    rows = {stem: row for row, stem in enumerate(theirs)}
    lonely = [("examples", sorted(set(ours) - set(theirs))), ("conditions", sorted(set(theirs) - set(ours)))]
    if faults := [
        f"{len(stems):,} {side} have no partner: {', '.join(stems[:10])}." for side, stems in lonely if stems
    ]:
        raise InputError(" ".join([*faults, "A pair must share its name, but for the ending."]))
    for stem, file in zip(theirs, given.files, strict=True):
        if file != given.files[rows[stem]]:
            raise InputError(f"Several conditions are named {stem}, with different endings. Keep one.")
    if len(rows) != len(theirs) and ours != theirs:
        raise InputError("A file of conditions holds several volumes, but not as many as its partner. Make them agree.")
    return given if ours == theirs else replace(given, examples=given.examples[[rows[stem] for stem in ours]])
