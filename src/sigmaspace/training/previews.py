"""A picture of what a model makes, whatever the shape of its data."""

import math
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.pictures import channels_last, contact_sheet, stretched
from sigmaspace.maths.grids import Geometric, Listed
from sigmaspace.maths.solvers import DPMpp2M
from sigmaspace.models.model import Model

PREVIEW_ELEMENTS = 2**15
PREVIEW_STEPS = 14


def preview_count(format: Codec) -> int:
    elements = math.prod(format.shape)
    count = 512 if len(format.shape) == 1 else min(max(math.isqrt(PREVIEW_ELEMENTS // elements), 2), 6) ** 2
    return 1 if elements > 16 * PREVIEW_ELEMENTS else count


def preview(model: Model, precision: str, condition: dict[str, Any]) -> Image.Image:
    """Unguided samples from the same seeds each time, so that previews differ only by what was learnt."""
    format, sampler = model.codec.format, model.sampler
    if model.is_distilled:
        return picture(model.sample(preview_count(format), evals=1, condition=condition, precision=precision), format)
    if not isinstance(sampler.solver, DPMpp2M) or isinstance(sampler.grid, Listed):
        sampler = sampler.changed(solver=DPMpp2M(eta=1.0), grid=Geometric())
    sampler = sampler.changed(steps=PREVIEW_STEPS)
    samples = model.sample(preview_count(format), sampler=sampler, condition=condition, guidance=1, precision=precision)
    return picture(samples, format)


def picture(examples: Tensor, codec: Codec) -> Image.Image:
    """Images on a sheet, volumes by their middle slice, signals as lines, and vectors by their first two columns."""
    values = channels_last(examples, codec)
    if len(codec.shape) >= 3:
        values = values[:, values.shape[1] // 2] if len(codec.shape) == 4 else values
        return contact_sheet(stretched(values if codec.shape[0] in (3, 4) else values[..., :1], codec))
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(Figure(figsize=(5, 5), layout="constrained"))
    axes, values = canvas.figure.subplots(), values.astype(np.float64)
    if len(codec.shape) == 2:
        axes.plot(values[:6, :, 0].T, linewidth=1)
        axes.set(xlabel="position", ylabel="channel 0")
    elif codec.shape[0] == 1:
        axes.hist(values[:, 0], bins=40)
        axes.set(xlabel="first column", ylabel="samples")
    else:
        axes.scatter(values[:, 0], values[:, 1], s=6)
        axes.set(xlabel="first column", ylabel="second column")
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
