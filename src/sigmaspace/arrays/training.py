"""What a run on signals, images or volumes chooses differently."""

from dataclasses import replace

from torch import Tensor

from sigmaspace.arrays.pyramid_defaults import COLOURS, PyramidDefaults
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.maths.bands import Bands
from sigmaspace.recipes.design import Overrides, Tailoring
from sigmaspace.training.task import Task

#: Sampling of 8-bit pictures stops at this noise level, or sooner if their details are finer.
FINEST_VISIBLE = 0.02
#: A detail is lost under noise of more than this share of its size.
NOISE_PER_DETAIL = 1 / 4
ELEMENTS_FOR_BANDS = 2**20
HELD_OUT_FOR_A_BOOST = 16


class ArrayDefaults(PyramidDefaults):
    def min_held_out(self, data: Dataset) -> int:
        return HELD_OUT_FOR_A_BOOST

    def tailoring(self, task: Task, overrides: Overrides) -> Tailoring:
        tailoring = super().tailoring(task, overrides)
        if isinstance(task.codec, Codec) and task.codec.format.dtype == "uint8":
            return replace(tailoring, finest_visible=_finest_visible(task.codec, task.typical_examples))
        return tailoring


def _finest_visible(codec: Codec, y: Tensor) -> float:
    """The noise level at which sampling may stop, for 8-bit pictures like y."""
    scale = max(codec.scale) or 1
    # A band that varies by less than a grey level is mostly rounding.
    detail = max(_weakest_band(y), 1 / scale)
    levels = [FINEST_VISIBLE, float(f"{NOISE_PER_DETAIL * detail:.2g}")]
    if codec.discrete:  # neighbouring labels must stay well apart
        spacings = [places[1] - places[0] for places in codec.discrete.places if len(places) > 1]
        levels += [NOISE_PER_DETAIL * spacing / scale for spacing in spacings]
    return min(levels)


def _weakest_band(y: Tensor) -> float:
    """The least root mean square of any band of frequencies. In colour, only the luminance has detail to see."""
    y = y[: max(ELEMENTS_FOR_BANDS // y[0].numel(), 2)]
    bands = Bands.fit(y)
    power = bands.analyse(y).square().mean(0).double()
    band_powers = bands.index.bincount(power) / bands.index.bincount()
    if y.shape[1] == COLOURS and y.ndim == 4:
        band_powers = band_powers[bands.index.view(COLOURS, -1)[0]]
    return float(band_powers.min().sqrt())
