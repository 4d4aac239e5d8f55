"""Studies of the variational bound."""

import math
from collections.abc import Sequence

from sigmaspace.maths.variational import step_kl
from sigmaspace.scoring.bound import PilotEstimate
from sigmaspace.scoring.bound_choice import step_sigmas
from sigmaspace.studies.figures import Chart, LinePlot
from sigmaspace.studies.subject import Subject

LEVELS = 48
STEPS = (10, 20, 50, 100, 200, 500, 1000, 10_000)
#: A bound with this many steps stands for continuous time.
CONTINUOUS_STEPS = 100_000
BITS_PER_NAT = 1 / math.log(2)


def terms(subjects: Sequence[Subject]) -> Chart:
    """What each noise level adds to the diffusion term, and what the other two would be if the bound ended there."""
    rows = []
    for subject in subjects:
        pilot = _pilot(subject)
        rows += [
            {
                "model": subject.name,
                "sigma": float(sigma),
                "reconstruction": BITS_PER_NAT * pilot.reconstruction(level).nats,
                "diffusion_per_ln_sigma": BITS_PER_NAT * float(pilot.rates[level].mean()),
                "prior": BITS_PER_NAT * float(pilot.prior[level]),
            }
            for level, sigma in enumerate(pilot.sigmas)
        ]
    ys = ["reconstruction", "diffusion_per_ln_sigma", "prior"]
    return Chart(rows, LinePlot("The bound's terms, in bits per dimension", "model", "sigma", ys, log=["sigma"]))


def steps(subjects: Sequence[Subject]) -> Chart:
    """The bound against T. Every T shares one measured curve of the error, so the points differ by T alone."""
    rows = []
    for subject in subjects:
        pilot = _pilot(subject)
        ends = pilot.reconstruction(0).nats + float(pilot.prior[-1])
        limit = BITS_PER_NAT * (ends + _diffusion_term(pilot, CONTINUOUS_STEPS))
        for count in STEPS:
            bits = BITS_PER_NAT * (ends + _diffusion_term(pilot, count))
            rows.append({"model": subject.name, "T": count, "bits_per_dim": bits, "above_continuous": bits - limit})
    ys = ["bits_per_dim", "above_continuous"]
    return Chart(rows, LinePlot("The bound against its steps", "model", "T", ys, log=["T", "above_continuous"]))


def _diffusion_term(pilot: PilotEstimate, steps: int) -> float:
    sigmas = step_sigmas(pilot.model.schedule, steps, float(pilot.sigmas[0]), float(pilot.sigmas[-1]))
    return float(step_kl(pilot.squared_errors(sigmas[1:]), sigmas[1:], sigmas[:-1]).sum())


def _pilot(subject: Subject) -> PilotEstimate:
    low, high = subject.trained_range
    return PilotEstimate(subject.reference.with_precision("float32"), low, high, subject.seed, LEVELS)
