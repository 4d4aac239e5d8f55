"""A picture of what a model makes, whatever the shape of its data."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.api.model import Model
from sigmaspace.arrays.pictures import channels_last, contact_sheet, stretched
from sigmaspace.data.codec import Codec
from sigmaspace.maths.grids import Geometric, Listed
from sigmaspace.maths.solvers import DPMpp2M
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tables.model.codec import TableCodec

PREVIEW_ELEMENTS = 2**15
PREVIEW_STEPS = 14


def preview_count(format: Codec) -> int:
    elements = math.prod(format.shape)
    count = 512 if len(format.shape) == 1 else min(max(math.isqrt(PREVIEW_ELEMENTS // elements), 2), 6) ** 2
    return 1 if elements > 16 * PREVIEW_ELEMENTS else count


def preview(model: Model, precision: str, condition: dict[str, Any]) -> Image.Image:
    """Unguided samples from the same seeds each time, so that previews differ only by what was learnt."""
    format, sampler = model.codec.format, model.sampler
    if not model.can("denoising"):
        job = SamplingJob(model, preview_count(format), evals=1, condition=condition, precision=precision)
        return picture(_shared(job), format)
    if not isinstance(sampler.solver, DPMpp2M) or isinstance(sampler.grid, Listed):
        sampler = sampler.changed(solver=DPMpp2M(eta=1.0), grid=Geometric())
    sampler = sampler.changed(steps=PREVIEW_STEPS)
    job = SamplingJob(
        model, preview_count(format), sampler=sampler, condition=condition, guidance=1, precision=precision
    )
    return picture(_shared(job), format)


def _shared(job: SamplingJob) -> Tensor:
    """Each rank samples and decodes its share of the seeds, so that none waits for another to do it all."""
    samples = job.samples()
    return cluster.in_shares(len(samples.seeds), lambda share: torch.cat(list(samples.part(share))))


def picture(examples: Tensor, codec: Codec) -> Image.Image:
    """Images on a sheet, volumes by their middle slice, signals as lines, and vectors by two of their columns."""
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
    else:
        first, *second = _shown_columns(codec)
        if second:
            axes.scatter(values[:, first], values[:, second[0]], s=6)
        else:
            axes.hist(values[~np.isnan(values[:, 0]), 0], bins=40)
        names = [name[:40] if _is_drawable(name) else f"column {place + 1}" for place, name in enumerate(codec.columns)]
        axes.set_xlabel(names[first], parse_math=False)
        axes.set_ylabel(names[second[0]] if second else "samples", parse_math=False)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _is_drawable(name: str) -> bool:
    """matplotlib prints a warning with each character that its font lacks, even one that commands the terminal."""
    return name.isascii() and name.isprintable()


def _shown_columns(codec: Codec) -> list[int]:
    """The first two, or in a table the two that have the most different values."""
    if not isinstance(codec, TableCodec):
        return [0, 1][: codec.shape[0]]
    return sorted(np.argsort([-len(pieces) for pieces in codec.pieces], kind="stable")[:2].tolist())
