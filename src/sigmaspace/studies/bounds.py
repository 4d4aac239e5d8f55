"""Studies of the variational bound."""

import math
from collections.abc import Sequence

from sigmaspace.maths.variational import step_kl
from sigmaspace.scoring.bound import PilotEstimate, step_sigmas
from sigmaspace.studies.figures import Lines, Result
from sigmaspace.studies.subject import Subject

LEVELS = 48
STEPS = (10, 20, 50, 100, 200, 500, 1000, 10_000)
BITS = 1 / math.log(2)


def terms(subjects: Sequence[Subject]) -> Result:
    """What each noise level adds to the diffusion term, and what the other two would be if the bound ended there."""
    rows = []
    for subject in subjects:
        pilot = _pilot(subject)
        rows += [
            {
                "model": subject.name,
                "sigma": float(sigma),
                "reconstruction": BITS * pilot.reconstruction(index)[0],
                "diffusion_per_ln_sigma": BITS * float(pilot.rates[index].mean()),
                "prior": BITS * float(pilot.prior[index]),
            }
            for index, sigma in enumerate(pilot.sigmas)
        ]
    columns = ["reconstruction", "diffusion_per_ln_sigma", "prior"]
    return Result(rows, Lines("The bound's terms, in bits per dimension", "model", "sigma", columns, log=["sigma"]))


def steps(subjects: Sequence[Subject]) -> Result:
    """Every T shares one measured curve of error against noise level, so the points differ by T alone."""
    rows = []
    for subject in subjects:
        pilot = _pilot(subject)
        ends = pilot.reconstruction(0)[0] + float(pilot.prior[-1])

        def bound(count: int, pilot: PilotEstimate = pilot, ends: float = ends) -> float:
            sigmas = step_sigmas(pilot.examples.model.schedule, count, *pilot.sigmas[[0, -1]].tolist())
            return BITS * (ends + float(step_kl(pilot.errors(sigmas[1:]), sigmas[1:], sigmas[:-1]).sum()))

        limit = bound(10 * STEPS[-1])
        rows += [
            {"model": subject.name, "T": count, "bits_per_dim": bound(count), "above_continuous": bound(count) - limit}
            for count in STEPS
        ]
    columns = ["bits_per_dim", "above_continuous"]
    return Result(rows, Lines("The bound against its steps", "model", "T", columns, log=["T", "above_continuous"]))


def _pilot(subject: Subject) -> PilotEstimate:
    return PilotEstimate(subject.source.at("float32"), *subject.trained_range, subject.seed, LEVELS)
