"""Reading data that must have the shape and depth of some earlier data."""

from typing import Any

import numpy as np

from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset, is_images, is_table, read_dataset
from sigmaspace.data.statistics import chunks, require_finite_numbers
from sigmaspace.errors import InputError


def read_like(codec: Codec, source: Any, labels: Any = None, missing: bool = False, **options: Any) -> Dataset:
    """Examples that the codec can encode. A table's columns are found by name. With `missing`, NaN is allowed."""
    if is_table(source) and codec.names:
        options["columns"] = codec.names
    if is_images(source) and codec.dtype == "uint8" and codec.channel_axis == "last" and codec.shape[0] in (2, 3, 4):
        options["channels"] = codec.shape[0]
    data = read_dataset(source, labels, missing=missing, **{"resample": codec.resample, **options})
    if data.examples.shape == codec.data_shape and len(codec.shape) > 1:
        data.examples = data.examples[None]
    if is_table(source) and codec.bounds is not None and all(data.whole) and not np.isnan(data.examples).any():
        data.examples = data.examples.astype(np.int64)
    if not options.get("crop"):
        require_like(codec, data.examples, is_images(source), missing)
    return data


def require_like(codec: Codec, examples: np.ndarray, resizable: bool = False, missing: bool = False) -> None:
    require_finite_numbers(np.nan_to_num(examples, posinf=np.inf, neginf=-np.inf) if missing else examples)
    has, wants = f"{examples.dtype.name} of shape {examples.shape[1:]}", f"{codec.dtype} of shape {codec.data_shape}"
    if examples.shape[1:] != codec.data_shape:
        remedy = "Resize them with --size." if resizable else "Reshape the data, with examples along its first axis."
        raise InputError(f"The examples are {has}, but the model's are {wants}. {remedy}")
    # 32 and 64 bits are what numbers get by default, and say nothing of their depth. Only floats can hold a gap.
    wide = examples.itemsize >= 4 and (examples.dtype.kind in "iu" or (missing and np.isnan(examples).any()))
    real = examples.dtype.kind == "f" or (bool(codec.names) and wide)
    if not (real if codec.bounds is None else wide or examples.dtype.name == codec.dtype):
        raise InputError(f"The examples are {has}, but the model's are {wants}. Convert them to that depth.")
    if codec.bounds is not None:
        low, high = codec.bounds
        for _, chunk in chunks(examples):
            values = chunk.astype(np.float64)
            if (stray := values[(values < low) | (values > high) | (values % codec.step > 0)]).size:
                raise InputError(
                    f"The examples ({has}) hold {stray[0]:g}, but the model's ({wants}) run from {low:g} to {high:g} "
                    f"in steps of {codec.step:g}. Convert them to that depth."
                )
