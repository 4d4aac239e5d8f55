"""Checking that data has the shape and bit depth of a model's."""

import numpy as np

from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.arrays import as_rows
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.statistics import chunks, require_finite_numbers
from sigmaspace.errors import InputError
from sigmaspace.tables.model.codec import TableCodec


def conformed(codec: Codec, data: Dataset, missing: bool = False, cropped: bool = False) -> Dataset:
    """Examples that the codec can encode, once any crop is taken. With `missing`, NaN is allowed."""
    if data.examples.shape == codec.data_shape and len(codec.shape) > 1:
        data.examples = data.examples[None]
    if codec.shape == (1,) and codec.bounds is None:
        data.examples = as_rows(data.examples)
    if isinstance(codec, TableCodec):
        return data if data.schema else _as_values(codec, data)
    if data.names and codec.bounds is not None and all(data.whole) and not np.isnan(data.examples).any():
        data.examples = data.examples.astype(np.int64)
    if not cropped:
        require_like(codec, data.examples, data.form in ("images", "shards"), missing)
    return data


def _as_values(codec: TableCodec, data: Dataset) -> Dataset:
    """An array stands for a numeric table, with NaN in its gaps."""
    require_finite_numbers(np.nan_to_num(data.examples, posinf=np.inf, neginf=-np.inf))
    data.examples, data.schema = codec.schema.from_numbers(data.examples), codec.schema
    return data


def require_like(codec: Codec, examples: np.ndarray, resizable: bool = False, missing: bool = False) -> None:
    require_finite_numbers(np.nan_to_num(examples, posinf=np.inf, neginf=-np.inf) if missing else examples)
    has, wants = f"{examples.dtype.name} of shape {examples.shape[1:]}", f"{codec.dtype} of shape {codec.data_shape}"
    if examples.shape[1:] != codec.data_shape:
        remedy = "Resize them with --size." if resizable else "Reshape the data, with examples along its first axis."
        remedy += " `edit` takes other sizes with --keep-size." * (examples.ndim == len(codec.data_shape) + 1 > 2)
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
