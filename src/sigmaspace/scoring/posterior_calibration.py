"""Simulation-based calibration (Talts et al. 2018, arXiv 1804.06788) of a conditional model.

If a model's p(y | condition) is right, a real example is like one more of the samples of its own condition. So its rank
among them is uniform, by any measure.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.options.sampling import JobOptions
from sigmaspace.scoring.scored_data import ScoredData

LEVELS = (0.5, 0.8, 0.95)
MAX_EXAMPLES = 500
MIN_EXAMPLES = 30
#: With one fewer than a round number, each level is a whole number of ranks.
SAMPLES_EACH = 79
#: A calibrated model is found wanting at most this often.
FALSE_ALARMS = 0.01
#: The samples begin at this number, after those that the other measures take.
FIRST_SAMPLE = 2**30


@dataclass(frozen=True)
class PosteriorCalibration:
    """How often real examples lie in the model's central intervals, given their own conditions.

    Attributes:
        examples: how many were tried, and `is_held_out`, whether the model was trained on none of them.
        levels: the intervals' nominal probabilities. The next two have a figure for each.
        coverage: the share of real values inside the interval, for each entry of an example by its name.
        joint_coverage: the share of whole examples inside the ellipsoid that holds so many of their samples.
        miscalibrated: each entry, or "joint", whose ranks are not uniform by a Kolmogorov-Smirnov test, with whether
            its samples are "too narrow", "too wide", "too low" or "too high".
        variance_left: the variance of the samples of one condition, as a share of the data's. A model that ignores its
            condition is calibrated too, and leaves all of it.
    """

    examples: int
    is_held_out: bool
    levels: Sequence[float]
    coverage: dict[str, list[float]]
    joint_coverage: list[float]
    miscalibrated: dict[str, str]
    variance_left: float

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        which = "held-out examples" if self.is_held_out else "training examples, which flatter a model (--held-out)"
        levels = "/".join(f"{level:.0%}" for level in self.levels)
        each = "/".join(f"{share:.0%}" for share in np.mean(list(self.coverage.values()), axis=0))
        joint = "/".join(f"{share:.0%}" for share in self.joint_coverage)
        faults = ", ".join(f"{name} is {fault}" for name, fault in self.miscalibrated.items())
        verdict = f"It is not calibrated: {faults}." if faults else "No departure from calibration was found."
        return (
            f"Given their conditions, intervals of {levels} hold {each} of the values, and {joint} of the whole "
            f"examples, for {self.examples:,} {which}. {verdict} The conditions leave {self.variance_left:.0%} of the "
            "variance."
        )


def check_calibration(
    real: ScoredData, rows: np.ndarray, is_held_out: bool, options: JobOptions
) -> PosteriorCalibration | None:
    """Rank these examples, which are vectors, among samples of their own conditions. None if they are too few."""
    rows = rows[:MAX_EXAMPLES]
    if len(rows) < MIN_EXAMPLES:
        return None
    codec = real.model.codec
    job = real.sampling_job(rows.repeat(SAMPLES_EACH), **options | {"first": FIRST_SAMPLE})
    samples = codec.standardise(job.samples().run()).unflatten(0, (len(rows), SAMPLES_EACH))
    truths = codec.standardise(real.data.examples[rows])
    names = codec.format.names or [f"x{index}" for index in range(truths.shape[1])]
    return calibration_of(truths, samples, names, is_held_out)


def calibration_of(truths: Tensor, samples: Tensor, names: Sequence[str], is_held_out: bool) -> PosteriorCalibration:
    """For real examples [N, d], and samples [N, S, d] of each one's condition."""
    generator = torch.Generator().manual_seed(0)
    together = torch.cat([truths[:, None], samples], dim=1).double()
    quantiles = _quantiles(together, generator)
    joint = _quantiles(_distances(together)[..., None], generator)[:, 0]
    from_centre = (2 * quantiles - 1).abs()

    # By the Dvoretzky-Kiefer-Wolfowitz inequality, for two tests of each entry and one of them all.
    tests = 2 * len(names) + 1
    critical = math.sqrt(math.log(2 * tests / FALSE_ALARMS) / (2 * len(truths)))
    faults = {name: _fault(quantiles[:, j], from_centre[:, j], critical) for j, name in enumerate(names)}
    faults["joint"] = _fault(None, joint, critical)
    return PosteriorCalibration(
        examples=len(truths),
        is_held_out=is_held_out,
        levels=LEVELS,
        coverage={name: _coverage(from_centre[:, j]) for j, name in enumerate(names)},
        joint_coverage=_coverage(joint),
        miscalibrated={name: fault for name, fault in faults.items() if fault},
        variance_left=float(samples.var(1).mean(0).sum() / truths.var(0).sum().clamp(min=1e-12)),
    )


def _quantiles(together: Tensor, generator: torch.Generator) -> Tensor:
    """The rank of the first of each set [N, 1 + S, d] as a number from 0 to 1, [N, d]. Ties are broken at random."""
    first = together[:, :1]
    below = (together < first).sum(1)
    tied = (together == first).sum(1)
    return (below + tied * torch.rand(below.shape, generator=generator)) / together.shape[1]


def _distances(together: Tensor) -> Tensor:
    """Each point's Mahalanobis distance from the middle of its set, [N, 1 + S]. It treats the real one as any other."""
    offsets = together - together.mean(1, keepdim=True)
    covariance = offsets.mT @ offsets / offsets.shape[1]
    ridge = 1e-3 * covariance.diagonal(dim1=1, dim2=2) + 1e-12
    return (offsets * torch.linalg.solve(covariance + ridge.diag_embed(), offsets.mT).mT).sum(2)


def _coverage(from_centre: Tensor) -> list[float]:
    return [float((from_centre < level).double().mean()) for level in LEVELS]


def _fault(quantiles: Tensor | None, from_centre: Tensor, critical: float) -> str | None:
    """What is most wrong with samples among which real values have these ranks, if that is beyond chance."""
    shift = 0.0 if quantiles is None else _departure(quantiles)
    spread = _departure(from_centre)
    if max(abs(shift), abs(spread)) < critical:
        return None
    if abs(shift) > abs(spread):
        return "too low" if shift > 0 else "too high"
    return "too narrow" if spread > 0 else "too wide"


def _departure(uniform: Tensor) -> float:
    """The Kolmogorov-Smirnov distance from a uniform distribution, which is positive if the numbers are too large."""
    excess = uniform.sort().values - (torch.arange(len(uniform)) + 0.5) / len(uniform)
    return float(excess[excess.abs().argmax()])
