"""Which fields of a record hold its example, its mask, its class and its caption."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sigmaspace.arrays.folders import EXTENSIONS, OTHER_IMAGES
from sigmaspace.arrays.item_keys import EXAMPLE_KEYS, LABEL_KEYS
from sigmaspace.text.caption_files import CAPTION_COLUMNS

CLASS_KEYS = ("cls", *LABEL_KEYS)
CAPTION_KEYS = ("txt", *CAPTION_COLUMNS)
IMAGE_KEYS = tuple(extension[1:] for extension in (*EXTENSIONS, *OTHER_IMAGES))
#: What precedes the ending in the fields of `NAME.mask.png`, `NAME-masklabel.png`, and `NAME_mask.png`.
LOSS_MASKS = ("mask", "masklabel")
DOUBTFUL_MASK = "_mask"
#: These, and the picture that OneTrainer gives an inpainting model, are never examples.
COMPANIONS = (*LOSS_MASKS, DOUBTFUL_MASK, "condlabel")


def unzipped_name(key: str) -> str:
    if key.lower().endswith(".gz"):
        return key[:-3]
    return key


def ending(key: str) -> str:
    """A field's type of file: the `jpg` of `front.jpg`, or the `npy` of `npy.gz`."""
    return unzipped_name(key).rpartition(".")[2].lower()


def role(key: str) -> str:
    """What precedes a field's ending: the `mask` of `left.mask.png`."""
    return ending(unzipped_name(key).rpartition(".")[0])


def is_companion(key: str) -> bool:
    """Whether a field is an image or array that accompanies an example, and is not one."""
    return role(key) in COMPANIONS and ending(key) in (*IMAGE_KEYS, "npy")


def is_mask(key: str) -> bool:
    return is_companion(key) and role(key) in (*LOSS_MASKS, DOUBTFUL_MASK)


def example_key(fields: Mapping[str, Any], column: str | None) -> str:
    """The field that was asked for, or the only image, or else the only array. A usual name settles a doubt."""
    present = {key: value for key, value in fields.items() if value is not None}
    if column is not None:
        named = [key for key in present if unzipped_name(key) == unzipped_name(column)]
        if not named:
            raise ValueError(f"it has no '{column}' (--columns), but only {', '.join(present)}")
        return named[0]
    candidates = {key: value for key, value in present.items() if not is_companion(key)}
    images = [key for key, value in candidates.items() if _is_image(key, value)]
    arrays = [key for key, value in candidates.items() if ending(key) == "npy" or isinstance(value, np.ndarray)]
    usual = [key for key in images or arrays if unzipped_name(key).lower() in (*EXAMPLE_KEYS, *IMAGE_KEYS)]
    found = usual or images or arrays
    if not found:
        raise ValueError(f"it has no image, but only {', '.join(present) or 'empty fields'}")
    if len(found) > 1:
        raise ValueError(f"its example may be any of {', '.join(found[:5])}, so name one with --columns")
    return found[0]


def mask_key(fields: Mapping[str, Any], example: str) -> str | None:
    """The field that weights the loss of this one: `left.mask.png` for `left.png`, or else `mask.png`."""
    if is_companion(example):
        return None
    masks = [key for key, value in fields.items() if value is not None and is_mask(key)]
    own = [key for key in masks if middle(key) == middle(example)]
    shared = [key for key in masks if not middle(key)]
    found = own or shared
    if len(found) > 1:
        raise ValueError(f"it has two masks, {found[0]} and {found[1]}")
    return next(iter(found), None)


def middle(key: str) -> str:
    """The `a` of the field `a.png`, and of those that belong to it: `a.txt`, `a.png.txt` and `a.mask.png`."""
    parts = unzipped_name(key).split(".")[:-1]
    while parts and parts[-1].lower() in (*IMAGE_KEYS, *COMPANIONS):
        parts.pop()
    return ".".join(parts)


def class_column(declared: Mapping[str, Sequence[str]], columns: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    """The column of classes and their names. It has a usual name, or else is the first that `declared` its classes."""
    column = next((key for key in (*CLASS_KEYS, *declared) if key in columns), None)
    return column, declared.get(column or "", ())


def _is_image(key: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return "bytes" in value
    return (callable(value) or isinstance(value, bytes)) and ending(key) in (*IMAGE_KEYS, *EXAMPLE_KEYS)
