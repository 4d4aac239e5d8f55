"""Estimating the noise of each of a job's measurements, from their files, their type and the model's spectrum."""

import functools
import math
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.datasets import ArrayDataset, ImageDataset
from sigmaspace.errors import InputError, notify
from sigmaspace.posterior.job import spectrum_of
from sigmaspace.posterior.planning import MIN_NOISE
from sigmaspace.restoring.jpeg import WHITE, Jpeg
from sigmaspace.restoring.jpeg_files import jpeg_from_pixels, jpegs_in
from sigmaspace.restoring.noise import Noise, describe_noises
from sigmaspace.restoring.noise_finding import NoiseFinder, noise_of_k_space
from sigmaspace.restoring.observations import ROUNDING_STD, Observations

#: Examples are simulated until a channel of their measurements has this many values.
SIMULATED_VALUES = 2**17
#: The examples themselves have at most this many.
MAX_SIMULATED_VALUES = 2**22


def estimate_noises(observations: Observations, source: object) -> list[Noise]:
    """Each depends on its own measurement alone. A notice says what they are."""
    space = observations.space
    if space.is_complex and observations.forward.fourier:
        noises = _noises_of_k_space(observations)
    elif not space.is_complex and _is_on_a_grid(observations):
        noises = _noises_on_a_grid(observations, source)
    else:
        raise InputError("The noise can be estimated only from a signal, an image or a volume. Give --noise-std.")
    description = describe_noises(noises, observations.data.files)
    notify(f"The noise is estimated: {description}. --noise-std sets white noise instead.")
    return noises


def _is_on_a_grid(observations: Observations) -> bool:
    """An operator may drop the channels of an image or a volume. One axis alone could be any list of numbers."""
    rank = len(observations.model.codec.format.shape) - 1
    if observations.space.format:
        return rank > 0
    return rank > 1 and observations.data.examples.ndim - 1 == rank


def _channels_share_a_unit(observations: Observations) -> bool:
    return len(set(observations.space.data_codec.scale)) == 1


def _noises_of_k_space(observations: Observations) -> list[Noise]:
    detectable = MIN_NOISE * observations.space.unit.flatten()
    is_shared = _channels_share_a_unit(observations)
    rows = range(len(observations.data))
    return [noise_of_k_space(observations.in_data_units(row), detectable, is_shared) for row in rows]


def _noises_on_a_grid(observations: Observations, source: object) -> list[Noise]:
    finders: dict[int, NoiseFinder] = {}  # by the number of channels, since a grey picture's count only once
    noises = []
    for row, jpeg_in_file in enumerate(_jpegs_in_files(observations.data, source)):
        values = _with_channel_axis(observations, observations.in_data_units(row)[None])[0]
        values = values[:: observations.copies[row]]
        if len(values) not in finders:
            finders[len(values)] = _make_finder(observations, len(values))
        jpeg = None
        if observations.space.format:
            jpeg = _jpeg_of(values, jpeg_in_file)
        noises.append(finders[len(values)].noise_of(values, jpeg))
    return noises


def _with_channel_axis(observations: Observations, values: Tensor) -> Tensor:
    """[N, C, *size], even if an operator's result has no axis of channels."""
    if observations.space.format:
        return values
    return values[:, None]


def _make_finder(observations: Observations, channels: int) -> NoiseFinder:
    """For the first so many channels."""
    dtype = observations.data.examples.dtype
    forward = observations.forward
    detectable = MIN_NOISE * observations.space.unit.flatten()
    bounds = (-math.inf, math.inf)
    harmless = 0.0
    if dtype.kind in "iu":
        detectable = detectable.clamp(min=ROUNDING_STD)
        bounds = (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if forward.kernel is None and not forward.function:
            harmless = 1.0  # less than one level matters only if it is to be amplified

    @functools.cache
    def simulate() -> Tensor:
        return _with_channel_axis(observations, _simulate_measurements(observations))[:, :channels]

    return NoiseFinder(
        simulate,
        detectable=detectable[:channels].expand(channels),
        harmless=harmless,
        bounds=bounds,
        is_shared=channels == 1 or _channels_share_a_unit(observations),
        is_expected=forward.is_identity,
    )


def _jpegs_in_files(data: ArrayDataset, source: object) -> list[Jpeg | None]:
    if isinstance(data, ImageDataset) and data.files and isinstance(source, str | os.PathLike):
        return jpegs_in(Path(source), data.files)
    return [None] * len(data)


def _jpeg_of(values: Tensor, in_file: Jpeg | None) -> Jpeg | None:
    """The JPEG that a measurement [C, *size] has been through. Read as grey, one of colour keeps its luminance."""
    if values.ndim != 3 or len(values) not in (1, 3):
        return None
    if in_file and len(values) == 1:
        return Jpeg(in_file.tables[:1], orientation=in_file.orientation)
    if in_file:
        return in_file
    has_8_bits = (values == values.round().clamp(0, WHITE)).all()
    if not has_8_bits:
        return None
    return jpeg_from_pixels(values)


@torch.no_grad()
def _simulate_measurements(observations: Observations) -> Tensor:
    """The measurements of Gaussian examples that have the model's spectrum."""
    model = observations.model
    shape = model.codec.shape
    values_per_channel = max(observations.data.examples[0].size // shape[0], 1)
    count = max(min(SIMULATED_VALUES // values_per_channel, MAX_SIMULATED_VALUES // math.prod(shape)), 1)

    spectrum = spectrum_of(model).to(torch.device("cpu"))
    noise = torch.randn(count, *shape, generator=torch.Generator().manual_seed(0))
    states = spectrum.synthesise(noise * spectrum.variances.sqrt()).to(model.device)
    if observations.forward.function:  # which may be defined only within the data's bounds
        states = model.codec.clamp(states)
    return observations.space.simulate(states)
