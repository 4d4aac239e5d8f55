"""What a run on signals, images or volumes chooses differently."""

from dataclasses import replace
from typing import TypeGuard

from torch import Tensor

from sigmaspace.arrays.pyramid_defaults import PyramidDefaults
from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.maths.bands import Bands
from sigmaspace.mixture.noise_levels import log_normal_beside_a_mixture, log_normal_for_photographs
from sigmaspace.model.base import BaseModel
from sigmaspace.recipes.design import Overrides, Tailoring
from sigmaspace.training.task import Task

#: Sampling of 8-bit pictures stops at this noise level, or sooner if their details are finer.
FINEST_VISIBLE = 0.02
#: A detail is lost under noise of more than this share of its size.
NOISE_PER_DETAIL = 1 / 4
ELEMENTS_FOR_BANDS = 2**20
HELD_OUT_FOR_A_BOOST = 16
COLOURS = 3


class ArrayDefaults(PyramidDefaults):
    def min_held_out(self, data: Dataset) -> int:
        return HELD_OUT_FOR_A_BOOST

    def tailoring(self, task: Task, overrides: Overrides) -> Tailoring:
        tailoring = super().tailoring(task, overrides)
        if not _is_eight_bit(task.codec):
            return tailoring
        if self._scales(task) and tailoring.log_normal is log_normal_beside_a_mixture:
            tailoring = replace(tailoring, log_normal=log_normal_for_photographs)
        detail = _band_spreads(task.typical_examples).min()
        return replace(tailoring, finest_visible=_finest_visible(task.codec, float(detail)))

    def finest_learnt(self, model: BaseModel, y: Tensor) -> float:
        """The finest colours of a photograph are too faint to see or to learn, so only its luminance counts."""
        if not _is_eight_bit(model.codec) or y.ndim != 4 or y.shape[1] != COLOURS:
            return super().finest_learnt(model, y)
        return _finest_visible(model.codec, float(_band_spreads(y.cpu())[0].min()))


def _is_eight_bit(codec: BaseCodec) -> TypeGuard[Codec]:
    return isinstance(codec, Codec) and codec.format.dtype == "uint8"


def _finest_visible(codec: Codec, detail: float) -> float:
    """The noise level at which sampling may stop, for 8-bit pictures whose weakest band has this spread."""
    scale = max(codec.scale) or 1
    # A band that varies by less than a grey level is mostly rounding.
    detail = max(detail, 1 / scale)
    levels = [FINEST_VISIBLE, float(f"{NOISE_PER_DETAIL * detail:.2g}")]
    if codec.discrete:  # neighbouring labels must stay well apart
        spacings = [places[1] - places[0] for places in codec.discrete.places if len(places) > 1]
        levels += [NOISE_PER_DETAIL * spacing / scale for spacing in spacings]
    return min(levels)


def _band_spreads(y: Tensor) -> Tensor:
    """The root mean square in each coordinate's band, for each principal component of the channels: [C, positions]."""
    y = y[: max(ELEMENTS_FOR_BANDS // y[0].numel(), 2)]
    bands = Bands.fit(y)
    power = bands.analyse(y).square().mean(0).double()
    spreads = (bands.index.bincount(power) / bands.index.bincount()).sqrt()
    return spreads[bands.index].view(y.shape[1], -1)
