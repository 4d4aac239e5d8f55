"""The noise of each of a job's measurements, from their files, their type and the model's spectrum."""

import functools
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.datasets import ImageDataset
from sigmaspace.errors import InputError, notify
from sigmaspace.posterior.job import spectrum_of
from sigmaspace.posterior.planning import MIN_NOISE
from sigmaspace.restoring.jpeg import WHITE, Jpeg
from sigmaspace.restoring.jpeg_files import jpegs_in, traced
from sigmaspace.restoring.noise import Noise, described
from sigmaspace.restoring.noise_finding import NoiseFinder, noise_of_k_space
from sigmaspace.restoring.observations import ROUNDING, Observations

#: Examples are simulated until a channel of their measurements has this many values, or they have the second.
SIMULATED_VALUES, MAX_SIMULATED_VALUES = 2**17, 2**22


def estimated_noises(observations: Observations, source: Any) -> list[Noise]:
    """Each depends on its own measurement alone. A notice says what they are."""
    data, own = observations.data, observations.model.codec.format
    rank = len(own.shape) - 1
    if observations.is_complex and observations.forward.fourier:
        least, is_shared = MIN_NOISE * observations.unit.flatten(), len({*own.scale}) == 1
        noises = [noise_of_k_space(observations.in_data_units(row), least, is_shared) for row in range(len(data))]
    elif rank and not observations.is_complex and (observations.format or 1 < rank == data.examples.ndim - 1):
        noises = _on_a_grid(observations, source)
    else:
        raise InputError("The noise can be estimated only from a signal, an image or a volume. Give --noise-std.")
    notify(f"The noise is estimated: {described(noises, data.files)}. --noise-std sets white noise instead.")
    return noises


def _on_a_grid(observations: Observations, source: Any) -> list[Noise]:
    finder_for, noises = functools.cache(functools.partial(_finder, observations)), []
    for row, in_file in enumerate(_jpegs(observations, source)):
        values = _with_channels(observations, observations.in_data_units(row)[None])[0, :: observations.copies[row]]
        jpeg = _jpeg_of(values, in_file) if observations.format else None
        noises.append(finder_for(len(values)).noise_of(values, jpeg))
    return noises


def _with_channels(observations: Observations, values: Tensor) -> Tensor:
    """[N, C, *size], even if an operator's result has no axis of channels."""
    return values if observations.format else values[:, None]


def _finder(observations: Observations, channels: int) -> NoiseFinder:
    """For so many of the channels, since a grey picture's count only once."""
    dtype, forward = observations.data.examples.dtype, observations.forward
    is_whole = dtype.kind in "iu"
    least = (MIN_NOISE * observations.unit.flatten()).clamp(min=ROUNDING * is_whole)
    return NoiseFinder(
        functools.cache(lambda: _with_channels(observations, _simulated(observations))[:, :channels]),
        least[:channels].expand(channels),
        # Less than one level matters only if it is to be amplified.
        harmless=float(is_whole and forward.kernel is None and not forward.function),
        bounds=(np.iinfo(dtype).min, np.iinfo(dtype).max) if is_whole else (-math.inf, math.inf),
        is_shared=channels == 1 or len({*observations.model.codec.format.scale}) == 1,
        is_expected=forward.is_identity,
    )


def _jpeg_of(values: Tensor, in_file: Jpeg | None) -> Jpeg | None:
    """The JPEG that a measurement [C, *size] has been through. Read as grey, one of colour keeps its luminance."""
    if values.ndim != 3 or len(values) not in (1, 3):
        return None
    if in_file:
        return in_file if len(values) == 3 else Jpeg(in_file.tables[:1], orientation=in_file.orientation)
    has_8_bits = (values == values.round().clamp(0, WHITE)).all()
    return traced(values) if has_8_bits else None


def _jpegs(observations: Observations, source: Any) -> list[Jpeg | None]:
    data = observations.data
    if not isinstance(data, ImageDataset) or not isinstance(source, str | os.PathLike) or not data.files:
        return [None] * len(data)
    return jpegs_in(Path(source), data.files)


@torch.no_grad()
def _simulated(observations: Observations) -> Tensor:
    """The measurements of Gaussian examples that have the model's spectrum."""
    model = observations.model
    spectrum, shape = spectrum_of(model).to(torch.device("cpu")), model.codec.shape
    measured = observations.data.examples[0].size // shape[0]
    count = max(min(SIMULATED_VALUES // max(measured, 1), MAX_SIMULATED_VALUES // math.prod(shape)), 1)
    noise = torch.randn(count, *shape, generator=torch.Generator().manual_seed(0))
    states = spectrum.synthesise(noise * spectrum.variances.sqrt())
    return observations.simulated(
        model.codec.clamp(states.to(model.device)) if observations.forward.function else states
    )
