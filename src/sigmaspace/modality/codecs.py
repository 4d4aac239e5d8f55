"""Fitting the codec of any array of numbers: the affine one, or a user's transform on top of it."""

from typing import NamedTuple

import numpy as np

from sigmaspace import registry
from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.layout import axis_of_units
from sigmaspace.data.resampling import Resample
from sigmaspace.data.source import spread_crops
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.errors import InputError
from sigmaspace.options.training import TrainOptions
from sigmaspace.training.defaults import MAX_EXAMPLES_TO_FIT
from sigmaspace.training.networks import is_built_in

#: The options that say how an affine codec is fitted.
FITTING_OPTIONS = ("mean", "std", "bounds", "discrete", "channel_axis")
#: The published models have pixels in [-1, 1], and a sigma_data of 0.5.
PAPER_MEAN = 127.5
PAPER_STD = 127.5 / 2


class Standardisation(NamedTuple):
    """The options `mean` and `std`. One that is None is measured."""

    mean: list[float] | None = None
    std: list[float] | None = None

    @classmethod
    def of(cls, options: TrainOptions) -> "Standardisation":
        given = {name: options.get(name) for name in cls._fields}
        return cls(**{name: np.ravel(value).tolist() for name, value in given.items() if value is not None})  # type: ignore[call-overload]


def fit_codec(
    data: Dataset, options: TrainOptions, resample: Resample | None = None, crop: tuple[int, int] | None = None
) -> BaseCodec:
    """`resample` is how the examples were resized, and `crop` is the size of the part of each that a model sees."""
    chosen = _chosen_codec(options)
    if isinstance(chosen, Codec):
        return chosen
    standardisation = Standardisation.of(options)
    if chosen is None:
        if options["paper"] and data.examples.dtype == np.uint8:
            standardisation = Standardisation(standardisation.mean or [PAPER_MEAN], standardisation.std or [PAPER_STD])
        return _cropped(_affine(data, options, standardisation).resizing(resample), crop)

    data_codec = _cropped(_affine(data, options, Standardisation()).resizing(resample), crop)
    require_croppable(data, data_codec, options)
    examples = spread_crops(data, data_codec.format.data_shape, MAX_EXAMPLES_TO_FIT)
    return chosen.fitted_to(examples, data_codec, mean=standardisation.mean, std=standardisation.std)


def refitted(codec: Codec, data: Dataset, options: TrainOptions) -> Codec:
    """For fine-tuning: with the bounds, values and units of new data, or with the `bounds` that the options give."""
    examples = data.for_extremes()
    codec = codec.refit_bounds(examples)
    if "bounds" in options:
        return codec.with_limits(examples, options["bounds"])
    return codec


def _chosen_codec(options: TrainOptions) -> Codec | TransformCodec | None:
    """None stands for the affine codec."""
    choice = options.get("codec")
    if choice is None or choice == "affine":
        return None
    if choice == "table":
        raise InputError("The table codec is the default for a table, and takes no other data. Remove --codec.")
    codec = registry.create("codec", choice)
    if not isinstance(codec, Codec | TransformCodec):
        raise InputError(f"A codec must be a subclass of sigmaspace.TransformCodec, not a {type(codec).__name__}.")
    unused = [name for name in FITTING_OPTIONS if name in options]
    if isinstance(codec, Codec) and unused:
        raise InputError(f"The codec that was given is already fitted. Remove {', '.join(unused)}.")
    return codec


def _affine(data: Dataset, options: TrainOptions, standardisation: Standardisation) -> Codec:
    return Codec.fit(
        data.for_extremes(),
        data.channel_axis or options.get("channel_axis") or guessed_channel_axis(data, options),
        mean=standardisation.mean,
        std=standardisation.std,
        names=data.names,
        whole=data.whole,
        bounds=options.get("bounds"),
        discrete=options.get("discrete"),
        typical=data.typical_examples(),
    )


def _cropped(codec: Codec, crop: tuple[int, int] | None) -> Codec:
    channels, *size = codec.shape
    if not crop or not size:
        return codec
    sides = crop if len(size) == 2 else [crop[0]] * len(size)
    return codec.changed(shape=(channels, *sides))


def guessed_channel_axis(data: Dataset, options: TrainOptions) -> str | None:
    """The axis along which the values have different units.

    It is not looked for where the options show that pictures are meant, or a user's network may expect them.
    """
    names_a_size_or_scale = any(name in options for name in ("crop", "mean", "std"))
    if options["flip"] or options["augment"] or names_a_size_or_scale or not is_built_in(options.get("net")):
        return None
    return axis_of_units(data.examples)


def require_croppable(data: Dataset, codec: BaseCodec, options: TrainOptions) -> None:
    """Refuse --crop, --flip and --augment where the examples or the codec cannot take them."""
    format = codec.format
    whole = data.examples.shape[1:]
    spatial_axes = len(format.shape) - 1
    needs_an_axis = options.get("crop") or options["flip"]
    if (needs_an_axis and spatial_axes == 0) or (options["augment"] and spatial_axes != 2):
        raise InputError(
            f"Examples of shape {whole} cannot be cropped, flipped or augmented so. Remove --crop, --flip or --augment."
        )
    if len(whole) != len(format.data_shape) or np.greater(format.data_shape, whole).any():
        raise InputError(f"Examples of shape {whole} hold no crop of shape {format.data_shape}. Lower --crop.")
    if (options["flip"] or options["augment"]) and not codec.elementwise:
        raise InputError(f"--flip and --augment need an elementwise codec, and {type(codec).__name__} is not.")
