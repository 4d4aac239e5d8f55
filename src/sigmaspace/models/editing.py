"""Changing examples with a model: filling in, varying, and moving between two."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.dataset import Dataset
from sigmaspace.data.masks import read_mask
from sigmaspace.errors import InputError, notify, require_positive
from sigmaspace.maths import grids
from sigmaspace.maths.solvers.inpainting import Langevin, Particles
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.models.reading import read_for
from sigmaspace.models.sampling import Sampling

if TYPE_CHECKING:
    from sigmaspace.models.model import Model

#: Vectors are cheap, and their statistics are what is wanted of them.
INPAINTING_EVALS = {"grid": 200, "vector": 2000}
MOST_INPAINTING_LEVELS = 40
#: The least strength changes a value by about this much, in the model's frame.
SLIGHTEST_CHANGE = 0.02


def inpaint(model: "Model", examples: Any, mask: Any, n: int, evals: int | None, **options: Any) -> Tensor:
    require_positive(evals=evals)
    if ignored := sorted({"solver", "steps", "eta", "paper", "sampler"} & {key for key in options if options[key]}):
        raise InputError(f"Inpainting has a solver of its own. Leave out {', '.join(ignored)}, and set evals.")
    data = _read(model, examples, options, missing=True)
    if not (unknown := read_mask(mask, data, model.codec)).any():
        raise InputError("There is nothing to fill in. Give a mask that is white there, or leave those cells empty.")
    on_grid = len(model.codec.shape) > 1
    evals = evals or INPAINTING_EVALS["grid" if on_grid else "vector"]
    levels = min(max(evals // 5, min(evals, 4)), MOST_INPAINTING_LEVELS)
    sampling = _sampling(model, data, n, steps=levels, **{"grid": grids.Rho(), **options})
    originals, unknown = np.nan_to_num(data.examples).repeat(n, 0), unknown.repeat(n, 0)

    def fill(rows: slice) -> Tensor:
        y = model.codec.encode(originals[rows]).to(model.device)
        known = model.codec.channels_first(torch.from_numpy(~unknown[rows])).to(model.device)
        solver = Langevin(y, known, evals // levels - 1) if on_grid else Particles(y, known, evals // levels)
        made = sampling.decoded(sampling.solve(rows, sampling.sigmas, solver, progress=sampling.span(rows)), rows)
        # Floats keep their own width, so that no known value is rounded.
        kept = originals[rows] if made.is_floating_point() else originals[rows].astype(model.codec.dtype)
        return torch.from_numpy(np.where(unknown[rows], made.numpy(), kept))

    return torch.cat([fill(rows) for rows in sampling.batches()])


def vary(model: "Model", examples: Any, strength: float, n: int, **options: Any) -> Tensor:
    if not 0 < strength <= 1:
        raise InputError(f"The strength is above 0 and at most 1, not {strength}.")
    data, default = _read(model, examples, options), model.sampler
    low = max(default.sigma_min, min(SLIGHTEST_CHANGE, default.sigma_max / 10))
    sigma = low * (default.sigma_max / low) ** strength
    sampling, y = _sampling(model, data, n, sigma_max=sigma, **options), model.codec.encode(data.examples)

    def redo(rows: slice) -> Tensor:
        def start(noise: Tensor) -> Tensor:
            return y[torch.arange(rows.start, rows.stop) // n] + float(sampling.sigmas[0]) * noise

        states = sampling.solve(rows, sampling.sigmas, sampling.sampler.solver, start, progress=sampling.span(rows))
        return sampling.decoded(states, rows)

    return torch.cat([redo(rows) for rows in sampling.batches()])


def interpolate(model: "Model", first: Any, last: Any, n: int, **options: Any) -> Tensor:
    if n < 2:
        raise InputError(f"An interpolation needs at least its two ends, so n cannot be {n}.")
    ends = _read(model, first, options), _read(model, last, options)
    if len(ends[0]) != len(ends[1]):
        raise InputError(f"Interpolation goes between pairs, and the ends hold {len(ends[0])} and {len(ends[1])}.")
    options = {"solver": "heun", "grid": grids.Rho(), "clamp": False, **options}
    a, b = (_sampling(model, end, 1, **options).invert(end.examples).repeat_interleave(n, 0) for end in ends)
    noise = slerp(a, b, torch.linspace(0, 1, n).repeat(len(ends[0])))
    return torch.cat(list(_sampling(model, ends[0], n, noise=noise, **options)))


def slerp(a: Tensor, b: Tensor, fraction: Tensor) -> Tensor:
    """Along the great circle from each a to its b [B, ...], so that the noise between them keeps its length."""
    angle = torch.cosine_similarity(flat(a), flat(b)).clamp(-1, 1).acos().clamp(1e-4, math.pi - 0.1)
    shares = [per_example((part * angle).sin() / angle.sin(), a) for part in (1 - fraction, fraction)]
    return shares[0] * a + shares[1] * b


def _read(model: "Model", source: Any, options: dict[str, Any], missing: bool = False) -> Dataset:
    data = read_for(model, source, given=options.get("given"), resize=True, missing=missing, classes=False)
    for note in data.notes:
        notify(f"{note.removesuffix(' (--size)')}.")
    return data


def _sampling(model: "Model", data: Dataset, n: int, label: Any = None, **options: Any) -> Sampling:
    """A job of `n` results for each example in turn. With no label, the model is told of no class."""
    require_positive(n=n)
    options["given"] = data.given and data.given.examples.repeat(n, 0)
    label = np.repeat(label, n) if np.ndim(label) else label
    sampling = Sampling(model, len(data) * n, label=label, **options)
    if model.classes and label is None:
        sampling.labels = torch.full([len(data) * n], len(model.classes))
    return sampling
