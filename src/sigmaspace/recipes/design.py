"""The published models as named choices: Table 1 of Karras et al. 2022 (arXiv 2206.00364), flow matching, and VDM."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sigmaspace.errors import InputError
from sigmaspace.maths import grids, schedules, solvers
from sigmaspace.maths.objectives import Objective, VariationalBound
from sigmaspace.maths.preconditioning import EDM, X0, Epsilon, Preconditioning, ScaledScore, Score
from sigmaspace.maths.schedules import Learned, Schedule
from sigmaspace.maths.support import Support
from sigmaspace.maths.weights import Weight
from sigmaspace.mixture.parts import MixturePreconditioning
from sigmaspace.recipes.prediction_defaults import density_for, weight_for
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create, find, parse, takes


class Recipe(NamedTuple):
    """Choices, under the names that they are saved with. The fields from `solver` on are the paper's sampler.

    With no density and weight, the objective is the variational bound.
    """

    schedule: str
    preconditioning: str
    density: str | None
    weight: str | None
    solver: str
    grid: str
    steps: int
    solver_schedule: str | None = None
    sigma_range: tuple[float, float] = (0.0, math.inf)


RECIPES = {
    "edm": Recipe("edm", "edm", "log-normal", "edm", "heun", "rho", 18),
    "vp": Recipe(
        "vp", "noise:time_scale=999", "uniform", "snr", "euler", "uniform", 1000, sigma_range=(0.0104859928, math.inf)
    ),
    "ve": Recipe("ve", "scaled-score", "log-uniform", "snr", "euler", "ve", 1000),
    "iddpm": Recipe(
        "iddpm", "noise:time_scale=1", "discrete", "snr", "euler", "iddpm", 100, "edm", sigma_range=(0.0, 80.21)
    ),
    "flow": Recipe("flow", "flow:time_scale=1", "uniform", "native:preconditioning=flow", "euler", "uniform", 100),
    "vdm": Recipe("learned", "edm", None, None, "ddpm", "uniform", 1000),
}

#: The options of `train` that replace a choice of the recipe.
OVERRIDES = ("schedule", "preconditioning", "objective", "density", "weight", "timesteps", "sigma_min", "sigma_max")

# At five times the data's largest standard deviation, the start is within 2% of its true spread.
SIGMA_MAX_OVER_PRINCIPAL_STD = 5.0
MIN_SIGMA_MAX = 5.0
# Where noise is paired with data, their deviations add and not their variances, so that 2% takes ten times the noise.
COUPLED_SIGMA_MAX_FACTOR = 10
# The log-normal density holds all but 0.4% of its draws between this noise level and sigma_max.
FINEST_DETAIL, STDS_ACROSS = 0.012, 5.7
# A mixture is all but exact above this fraction of the noise level that hides the data, so the density ends there.
# It begins at a thousandth of that, within these limits.
MIXTURE_EXACT_FROM, FINEST_BESIDE_A_MIXTURE = 0.1, (0.008, 0.02)
# A caption says more than its words' mean does, up to about this noise level.
MIN_SIGMA_MAX_FOR_CAPTIONS = 20.0
# With an isotropic prior, one step starts at this fraction of that noise level, and each further step adds as much.
START_FOR_A_STEP = 0.054
# A learned schedule starts at this fraction of a bin, as VDM's does, where noise all but never changes a value.
SHARE_OF_A_BIN = 0.165
# Less noise than this is lost when it is added to standardised data in float32.
FINEST_IN_FLOAT32 = 1e-6
# A sampler is held within its model's range, so this one follows a learned schedule wherever that goes.
ANY_LEVEL = (1e-12, 1e12)


@dataclass(frozen=True)
class Design:
    """A recipe's choices as objects, fitted to the data."""

    schedule: Schedule
    preconditioning: Preconditioning
    objective: Objective
    sigma_range: tuple[float, float]
    sampler: Sampler
    paper_sampler: Sampler


def sigma_max_for(principal_std: float) -> float:
    """A noise level that hides standardised data, given its spread along its first principal component."""
    return float(f"{max(SIGMA_MAX_OVER_PRINCIPAL_STD * principal_std, MIN_SIGMA_MAX):.3g}")


def default_sampler(sigma_range: tuple[float, float], finest: float = 0.0, eta: float = 1.0) -> Sampler:
    """Fresh noise at each step washes out a briefly trained network's earlier errors.

    With an exact denoiser, samples have the data's spread in every direction, to within a few percent. Only pictures
    have a `finest` noise level, below which nothing can be seen.
    """
    low, high = sigma_range
    low = finest if low < finest < high else low
    return Sampler(
        solvers.DPMpp2M(eta), grids.Geometric(), schedules.EDM(), low, high, 20 if finest else 32, clamp=True
    )


def with_starts(sampler: Sampler, hiding: float) -> Sampler:
    """A few steps cannot afford the ends of the range. `hiding` is the noise level that hides the data."""
    low, high, unit = sampler.sigma_min, sampler.sigma_max, float(f"{START_FOR_A_STEP * hiding:.2g}")
    rows = [(1, unit, unit), (3, 3 * unit, 0.4), (6, high, 0.15), (max(sampler.steps, 20), high, low)]
    return replace(sampler, starts=[(steps, first, min(last, first)) for steps, first, last in rows])


def along_the_ode(sampler: Sampler) -> Sampler:
    """For an objective that changes the coupling: with no fresh noise, and always from the highest noise level."""
    solver = solvers.DPMpp2M(0.0) if sampler.solver.stochastic else sampler.solver
    return replace(sampler, solver=solver, starts=(), boost=1.0)


def design(
    name: str,
    data_sigma_max: float | None,
    *,
    finest: float = 0.0,
    conditional: bool = False,
    captioned: bool = False,
    coupled: bool = False,
    schedule: Any = None,
    preconditioning: Any = None,
    objective: Any = None,
    density: Any = None,
    weight: Any = None,
    sigma_min: float | None = None,
    sigma_max: float | None = None,
    support: Support | None = None,
    timesteps: int | None = None,
) -> Design:
    """A recipe with some choices replaced.

    `data_sigma_max` is the noise level that hides the data, or None for the paper's constants. Sampling
    stops at `finest` by default. `conditional` says that there are conditions that a mixture may not
    capture, which can matter at any noise level. `captioned` says that tokens are among them, and `coupled`
    that the objective changes the coupling.
    A given schedule brings its own range, density and grid, and a prediction type its own weight and density.
    """
    if name not in RECIPES:
        raise InputError(f"There is no recipe named '{name}'. Choose from: {', '.join(RECIPES)}.")
    recipe, support = RECIPES[name], support or Support()
    if coupled and data_sigma_max:
        data_sigma_max *= COUPLED_SIGMA_MAX_FACTOR
    objective = objective or ("denoising" if recipe.density else "variational")
    chosen = find("objective", parse(objective)) if isinstance(objective, str) else type(objective)
    if not issubclass(chosen, Objective):
        raise InputError(f"An objective must be a subclass of sigmaspace.Objective, not a {chosen.__name__}.")
    variational = issubclass(chosen, VariationalBound)
    finest_bin = (
        max(SHARE_OF_A_BIN * min(support.width), FINEST_IN_FLOAT32) if data_sigma_max and support.width else None
    )
    start_ends = {"sigma_min": sigma_min or finest_bin, "sigma_max": sigma_max or data_sigma_max}
    process: Schedule = create("schedule", schedule or recipe.schedule, **{k: v for k, v in start_ends.items() if v})
    process.check()
    learned = isinstance(process, Learned)
    if not variational and (learned or timesteps):
        raise InputError("A learned schedule, and timesteps, belong to the variational bound. Use the vdm recipe.")
    if variational and (density or weight or ((sigma_min or sigma_max) and not learned)):
        raise InputError("The variational bound takes its density, weight and range from its schedule. Change that.")
    for option, value in {"density": density, "weight": weight, "timesteps": timesteps}.items():
        if value and not takes("objective", objective, option):
            raise InputError(f"The objective {chosen.__name__} takes no {option}. Remove --{option}.")
    if schedule is not None:
        recipe = _on_schedule(recipe, process)
    low, high = process.sigma_range
    if data_sigma_max is not None and schedule is None:
        high = min(data_sigma_max, process.sigma_limits[1])
    if not learned:
        low, high = sigma_min or low, sigma_max or high
    if not process.sigma_limits[0] <= low < high <= process.sigma_limits[1]:
        raise InputError(
            f"The noise range {low:.4g} to {high:.4g} must rise, and lie within the schedule's, "
            f"which is {process.sigma_limits[0]:.4g} to {process.sigma_limits[1]:.4g}."
        )
    # A preconditioning never depends on learned parameters, and VP has the same scale.
    context: dict[str, Any] = {"schedule": schedules.VP() if learned else process, "sigma_min": low, "sigma_max": high}
    prediction = _prediction(preconditioning or recipe.preconditioning, context)
    is_mixture = isinstance(prediction, MixturePreconditioning)
    context["preconditioning"] = prediction
    if isinstance(prediction, MixturePreconditioning):
        # It is not fitted yet, and would be saved again with each choice that held it.
        context["preconditioning"] = EDM(prediction.sigma_data)
    log_normal = log_normal_for(high, beside_a_mixture=is_mixture and not conditional) if data_sigma_max else {}
    if log_normal and is_mixture and captioned:
        log_normal = log_normal_with_captions(high)
    if not variational:
        if recipe.density in (None, "log-normal"):
            density = density or density_for(prediction, low, high)
        context["density"] = create("density", density or recipe.density or "log-normal", **context, **log_normal)
        context["weight"] = create("weight", weight or _weight_of(recipe, prediction), **context)
    objective = create("objective", objective, **context | {"schedule": process}, support=support, timesteps=timesteps)

    paper_sampler = Sampler(
        create("solver", recipe.solver),
        create("grid", recipe.grid, schedule=process),
        create("schedule", recipe.solver_schedule or process),
        ANY_LEVEL[0] if learned else max(low, recipe.sigma_range[0]),
        ANY_LEVEL[1] if learned else min(high, recipe.sigma_range[1]),
        timesteps or recipe.steps,
    )
    start = sigma_max or min(high, data_sigma_max or recipe.sigma_range[1])
    # The one Gaussian of a model with captions leaves the network more to get wrong, and fresh noise washes that out.
    eta = 0.5 if is_mixture and not captioned else 1.0
    sampler = default_sampler((low, start if start > low else high), 0.0 if sigma_min else finest, eta)
    if schedule is not None:
        sampler = replace(sampler, grid=paper_sampler.grid, schedule=process)
    elif not learned:
        sampler = with_starts(sampler, data_sigma_max or sampler.sigma_max)
    if coupled:
        sampler = along_the_ode(sampler)
    return Design(process, prediction, objective, (low, high), sampler, paper_sampler)


def _prediction(choice: Any, context: dict[str, Any]) -> Preconditioning:
    """A built-in type that scales its input by the schedule takes VP's scale where the schedule has none.

    The network's input would otherwise grow with the noise level. Only VE's own networks were meant for that.
    """
    prediction, schedule = create("preconditioning", choice, **context), context["schedule"]
    is_unscaled = isinstance(schedule, schedules.EDM | schedules.VE)
    is_ve = isinstance(schedule, schedules.VE) and type(prediction) is ScaledScore
    if type(prediction) in (Epsilon, Score, ScaledScore, X0) and is_unscaled and not is_ve:
        return create("preconditioning", choice, **context | {"schedule": schedules.VP()})
    return prediction


def _weight_of(recipe: Recipe, prediction: Preconditioning) -> str | Weight:
    """The recipe's weight for its own prediction type, and otherwise the one that suits the type."""
    is_own = type(prediction) is find("preconditioning", parse(recipe.preconditioning))
    # EDM's weight has to follow the preconditioning's sigma_data.
    if is_own and recipe.weight and recipe.weight != "edm":
        return recipe.weight
    return weight_for(prediction)


def log_normal_for(sigma_max: float, beside_a_mixture: bool) -> dict[str, float]:
    low, high = FINEST_DETAIL, sigma_max
    if beside_a_mixture:
        high = min(max(MIXTURE_EXACT_FROM * sigma_max, MIN_SIGMA_MAX), sigma_max)
        low = min(max(high / 1000, FINEST_BESIDE_A_MIXTURE[0]), FINEST_BESIDE_A_MIXTURE[1])
    ends = math.log(min(low, high / 100)), math.log(high)
    return {"mean": round(sum(ends) / 2, 2), "std": round((ends[1] - ends[0]) / STDS_ACROSS, 2)}


def log_normal_with_captions(sigma_max: float) -> dict[str, float]:
    """The mean that the words give serves at the highest noise levels, which leaves more draws for the detail."""
    high = max(MIXTURE_EXACT_FROM * sigma_max, MIN_SIGMA_MAX_FOR_CAPTIONS)
    return log_normal_for(min(high, sigma_max), beside_a_mixture=False)


def _on_schedule(recipe: Recipe, schedule: Schedule) -> Recipe:
    """Uniform time gives a density and a grid, but for the two schedules whose time was never meant to be uniform."""
    uneven = {schedules.EDM: RECIPES["edm"], schedules.VE: RECIPES["ve"]}.get(type(schedule))
    even = "discrete" if isinstance(schedule, schedules.Table) else "uniform"
    density, grid = (uneven.density, uneven.grid) if uneven else (even, "uniform")
    return recipe._replace(density=density, grid=grid, solver_schedule=None, sigma_range=(0.0, math.inf))
