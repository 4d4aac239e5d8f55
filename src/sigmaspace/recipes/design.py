"""The published models as named choices: Table 1 of Karras et al. 2022 (arXiv 2206.00364), flow matching, and VDM.

`design` turns a recipe into objects, with the user's `Overrides` and with its constants fitted by a `Tailoring`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

from sigmaspace.errors import InputError
from sigmaspace.maths import densities, grids, schedules
from sigmaspace.maths.coupling import Coupling
from sigmaspace.maths.objectives import Objective, VariationalBound
from sigmaspace.maths.preconditioning import X0, Epsilon, Preconditioning, ScaledScore, Score
from sigmaspace.maths.schedules import Learned, Schedule
from sigmaspace.maths.support import Support
from sigmaspace.maths.weights import Weight
from sigmaspace.recipes.default_samplers import along_the_ode, default_sampler, suited_to, with_starts
from sigmaspace.recipes.prediction_defaults import density_for, weight_for
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create, find, parse, takes


class Recipe(NamedTuple):
    """A paper's choices, by name. The fields from `solver` on are its sampler.

    With no density and weight, the objective is the variational bound, unless another is named. A run that keeps the
    paper's constants gives that objective its `paper_options`.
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
    objective: str | None = None
    paper_options: str = ""


#: Each paper's own choices. A run keeps them all only with `paper=True`, and the sampler here is its `paper_sampler`.
#: The docstring of `sigmaspace.planning` lists what a default run has in their place.
RECIPES = {
    "edm": Recipe("edm", "edm", "log-normal", "edm", "heun", "karras", 18),
    "vp": Recipe(
        "vp", "epsilon:time_scale=999", "uniform", "snr", "euler", "uniform", 1000, sigma_range=(0.0104859928, math.inf)
    ),
    "ve": Recipe("ve", "scaled-score", "log-uniform", "snr", "euler", "ve", 1000),
    "iddpm": Recipe(
        "iddpm", "epsilon:time_scale=1", "discrete", "snr", "euler", "iddpm", 100, "edm", sigma_range=(0.0, 80.21)
    ),
    "flow": Recipe("flow", "flow:time_scale=1", "uniform", "native:preconditioning=flow", "euler", "uniform", 100),
    "vdm": Recipe("learned", "edm", None, None, "ddpm", "uniform", 1000),
    "meanflow": Recipe(
        "flow",
        "flow:time_scale=1",
        "uniform",
        None,
        "flow-map",
        "trailing",
        1,
        objective="meanflow",
        paper_options="jump_share=0.25,end_share=0,power=1,learnt_velocity=false",
    ),
}

#: At five times the data's largest standard deviation, the start is within 2% of its true spread.
SIGMA_MAX_OVER_PRINCIPAL_STD = 5.0
MIN_SIGMA_MAX = 5.0
#: Where noise is paired with data, their deviations add and not their variances, so that 2% takes ten times the noise.
COUPLED_SIGMA_MAX_FACTOR = 10
#: The log-normal density begins at this noise level. So many standard deviations hold all but 0.4% of its draws.
FINEST_DETAIL = 0.012
STDS_ACROSS = 5.7
#: A learned schedule starts at this fraction of a bin, as VDM's does, where noise all but never changes a value.
SHARE_OF_A_BIN = 0.165
#: Less noise than this is lost when it is added to standardised data in float32.
FINEST_IN_FLOAT32 = 1e-6
#: A sampler is held within its model's range, so with this one it follows a learned schedule wherever that goes.
ANY_LEVEL = (1e-12, 1e12)


def sigma_max_for(principal_std: float) -> float:
    """A noise level that hides standardised data, given its spread along its first principal component."""
    return float(f"{max(SIGMA_MAX_OVER_PRINCIPAL_STD * principal_std, MIN_SIGMA_MAX):.3g}")


def log_normal_up_to(high: float, low: float = FINEST_DETAIL) -> densities.LogNormal:
    """The density whose draws nearly all lie between two noise levels, which are at least 100 times apart."""
    log_low = math.log(min(low, high / 100))
    log_high = math.log(high)
    return densities.LogNormal(round((log_low + log_high) / 2, 2), round((log_high - log_low) / STDS_ACROSS, 2))


@dataclass(frozen=True)
class Overrides:
    """What replaces a choice of the recipe: the options of `train`, and whatever a run's `Defaults` add to those.

    A schedule brings its own range, density and grid, and a prediction type its own weight and density.
    """

    schedule: str | Schedule | None = None
    preconditioning: str | Preconditioning | None = None
    objective: str | Objective | None = None
    density: str | densities.Density | None = None
    weight: str | Weight | None = None
    coupling: str | Coupling | None = None
    timesteps: int | None = None
    sigma_min: float | None = None
    sigma_max: float | None = None

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{entry.name: options.get(entry.name) for entry in fields(cls)})


@dataclass(frozen=True)
class Tailoring:
    """How a recipe is fitted to some data. By default it keeps its paper's constants.

    Attributes:
        data_sigma_max: the noise level that hides the data.
        support: the values that the data can take.
        log_normal: gives the default density of noise levels, from the highest.
        finest_visible: a noise level that nobody could see in a sample, where sampling then stops.
        eta: how much fresh noise the default sampler adds.
        stand_in: for a preconditioning that is yet to be fitted, the one that the weight and the density are given.
    """

    data_sigma_max: float | None = None
    support: Support = field(default_factory=Support)
    log_normal: Callable[[float], densities.LogNormal] = log_normal_up_to
    finest_visible: float = 0.0
    eta: float = 1.0
    stand_in: Preconditioning | None = None


@dataclass(frozen=True)
class Design:
    """A recipe's choices as objects. It `is_coupled` if it has a `coupling`, or its objective acts as one."""

    schedule: Schedule
    preconditioning: Preconditioning
    objective: Objective
    sigma_range: tuple[float, float]
    sampler: Sampler
    paper_sampler: Sampler
    is_coupled: bool = False
    coupling: Coupling | None = None


def design(
    name: str, tailoring: Tailoring | None = None, overrides: Overrides | None = None, is_coupled: bool = False
) -> Design:
    if name not in RECIPES:
        raise InputError(f"There is no recipe named '{name}'. Choose from: {', '.join(RECIPES)}.")
    recipe = RECIPES[name]
    tailoring = tailoring or Tailoring()
    overrides = overrides or Overrides()
    coupling = create("coupling", overrides.coupling)
    is_coupled = is_coupled or coupling is not None
    if is_coupled and tailoring.data_sigma_max:
        tailoring = replace(tailoring, data_sigma_max=COUPLED_SIGMA_MAX_FACTOR * tailoring.data_sigma_max)
    if overrides.objective is None:
        overrides = replace(overrides, objective=_own_objective(recipe, tailoring))

    schedule = _schedule(recipe, tailoring, overrides)
    _require_consistent(schedule, overrides)
    if overrides.schedule is not None:
        recipe = _on_schedule(recipe, schedule)
    sigma_range = _sigma_range(schedule, tailoring, overrides)
    preconditioning = _preconditioning(overrides.preconditioning or recipe.preconditioning, schedule, sigma_range)
    objective = _objective(recipe, tailoring, overrides, schedule, preconditioning, sigma_range)

    paper_sampler = _paper_sampler(recipe, schedule, sigma_range, overrides.timesteps)
    sampler = _sampler(recipe, tailoring, overrides, schedule, sigma_range, paper_sampler.grid)
    if is_coupled:
        sampler = along_the_ode(sampler)
    sampler = suited_to(sampler, coupling, objective)
    return Design(schedule, preconditioning, objective, sigma_range, sampler, paper_sampler, is_coupled, coupling)


def _own_objective(recipe: Recipe, tailoring: Tailoring) -> str:
    if recipe.objective is None:
        return "denoising" if recipe.density else "variational"
    if recipe.paper_options and tailoring.data_sigma_max is None:
        return f"{recipe.objective}:{recipe.paper_options}"
    return recipe.objective


def _schedule(recipe: Recipe, tailoring: Tailoring, overrides: Overrides) -> Schedule:
    """Only a learned schedule takes the ends that it is given here, and starts from them."""
    ends = {"sigma_min": overrides.sigma_min, "sigma_max": overrides.sigma_max or tailoring.data_sigma_max}
    if not overrides.sigma_min and tailoring.data_sigma_max and tailoring.support.width:
        ends["sigma_min"] = max(SHARE_OF_A_BIN * min(tailoring.support.width), FINEST_IN_FLOAT32)
    known_ends = {name: sigma for name, sigma in ends.items() if sigma}
    schedule = create("schedule", overrides.schedule or recipe.schedule, **known_ends)
    schedule.check()
    return schedule


def _on_schedule(recipe: Recipe, schedule: Schedule) -> Recipe:
    """Uniform time gives a density and a grid, but for the two schedules whose time was never meant to be uniform."""
    recipe = recipe._replace(solver_schedule=None, sigma_range=(0.0, math.inf))
    own_recipe = {schedules.EDM: RECIPES["edm"], schedules.VE: RECIPES["ve"]}.get(type(schedule))
    if own_recipe:
        return recipe._replace(density=own_recipe.density, grid=own_recipe.grid)
    density = "discrete" if isinstance(schedule, schedules.Table) else "uniform"
    return recipe._replace(density=density, grid="uniform")


def class_of(kind: str, choice: object) -> type:
    """The class of a choice, which is an object or its name."""
    if isinstance(choice, str):
        return find(kind, parse(choice))
    return type(choice)


def _is_variational(overrides: Overrides) -> bool:
    return issubclass(class_of("objective", overrides.objective), VariationalBound)


def _require_consistent(schedule: Schedule, overrides: Overrides) -> None:
    objective_class = class_of("objective", overrides.objective)
    if not issubclass(objective_class, Objective):
        raise InputError(f"An objective must be a subclass of sigmaspace.Objective, not a {objective_class.__name__}.")
    is_learned = isinstance(schedule, Learned)
    if _is_variational(overrides):
        sets_fixed_range = (overrides.sigma_min or overrides.sigma_max) and not is_learned
        if overrides.density or overrides.weight or sets_fixed_range:
            raise InputError(
                "The variational bound takes its density, weight and range from its schedule. Change that."
            )
    elif is_learned or overrides.timesteps:
        raise InputError("A learned schedule, and timesteps, belong to the variational bound. Use the vdm recipe.")
    for option in ("density", "weight", "timesteps"):
        if getattr(overrides, option) and not takes("objective", overrides.objective, option):
            raise InputError(f"The objective {objective_class.__name__} takes no {option}. Remove --{option}.")


def _sigma_range(schedule: Schedule, tailoring: Tailoring, overrides: Overrides) -> tuple[float, float]:
    low, high = schedule.sigma_range
    lowest, highest = schedule.sigma_limits
    if tailoring.data_sigma_max is not None and overrides.schedule is None:
        high = min(tailoring.data_sigma_max, highest)
    if not isinstance(schedule, Learned):
        low = overrides.sigma_min or low
        high = overrides.sigma_max or high
    if not lowest <= low < high <= highest:
        raise InputError(
            f"The noise range {low:.4g} to {high:.4g} must rise, and lie within the schedule's, "
            f"which is {lowest:.4g} to {highest:.4g}."
        )
    return low, high


def _fixed(schedule: Schedule) -> Schedule:
    """Only the objective may depend on learned parameters. VP has the same scale as a learned schedule."""
    return schedules.VP() if isinstance(schedule, Learned) else schedule


def _preconditioning(
    choice: str | Preconditioning, schedule: Schedule, sigma_range: tuple[float, float]
) -> Preconditioning:
    """A built-in type that scales its input by the schedule takes VP's scale where the schedule has none.

    The network's input would otherwise grow with the noise level. Only VE's own networks were meant for that.
    """
    prediction_type = class_of("preconditioning", choice)
    has_no_scale = isinstance(schedule, schedules.EDM | schedules.VE)
    is_ve = isinstance(schedule, schedules.VE) and prediction_type is ScaledScore
    if prediction_type in (Epsilon, Score, ScaledScore, X0) and has_no_scale and not is_ve:
        schedule = schedules.VP()
    low, high = sigma_range
    return create("preconditioning", choice, schedule=_fixed(schedule), sigma_min=low, sigma_max=high)


def _objective(
    recipe: Recipe,
    tailoring: Tailoring,
    overrides: Overrides,
    schedule: Schedule,
    preconditioning: Preconditioning,
    sigma_range: tuple[float, float],
) -> Objective:
    low, high = sigma_range
    context: dict[str, Any] = {
        "schedule": _fixed(schedule),
        "sigma_min": low,
        "sigma_max": high,
        "preconditioning": tailoring.stand_in or preconditioning,
    }
    if not _is_variational(overrides):
        log_normal = {}
        if tailoring.data_sigma_max:
            tailored = tailoring.log_normal(high)
            log_normal = {"mean": tailored.mean, "std": tailored.std}
        density = overrides.density or _density(recipe, preconditioning, sigma_range)
        context["density"] = create("density", density, **context, **log_normal)
        context["weight"] = create("weight", overrides.weight or _weight(recipe, preconditioning), **context)
    context |= {"schedule": schedule, "support": tailoring.support, "timesteps": overrides.timesteps}
    return create("objective", overrides.objective, **context)


def _density(
    recipe: Recipe, preconditioning: Preconditioning, sigma_range: tuple[float, float]
) -> str | densities.Density:
    if recipe.density and recipe.density != "log-normal":
        return recipe.density
    return density_for(preconditioning, *sigma_range) or "log-normal"


def _weight(recipe: Recipe, preconditioning: Preconditioning) -> str | Weight:
    """The recipe's weight for its own prediction type, and otherwise the one that suits the type."""
    is_own = type(preconditioning) is class_of("preconditioning", recipe.preconditioning)
    # EDM's weight has to follow the preconditioning's sigma_data.
    if is_own and recipe.weight and recipe.weight != "edm":
        return recipe.weight
    return weight_for(preconditioning)


def _paper_sampler(
    recipe: Recipe, schedule: Schedule, sigma_range: tuple[float, float], timesteps: int | None
) -> Sampler:
    low = max(sigma_range[0], recipe.sigma_range[0])
    high = min(sigma_range[1], recipe.sigma_range[1])
    if isinstance(schedule, Learned):
        low, high = ANY_LEVEL
    solver = create("solver", recipe.solver)
    grid = create("grid", recipe.grid, schedule=schedule)
    solver_schedule = create("schedule", recipe.solver_schedule or schedule)
    return Sampler(solver, grid, solver_schedule, low, high, timesteps or recipe.steps)


def _sampler(
    recipe: Recipe,
    tailoring: Tailoring,
    overrides: Overrides,
    schedule: Schedule,
    sigma_range: tuple[float, float],
    paper_grid: grids.Grid,
) -> Sampler:
    low, high = sigma_range
    start = overrides.sigma_max or min(high, tailoring.data_sigma_max or recipe.sigma_range[1])
    if start <= low:
        start = high
    finest_visible = 0.0 if overrides.sigma_min else tailoring.finest_visible
    sampler = default_sampler((low, start), finest_visible, tailoring.eta)
    if overrides.schedule is not None:
        return replace(sampler, grid=paper_grid, schedule=schedule)
    if isinstance(schedule, Learned):
        return sampler
    return with_starts(sampler, tailoring.data_sigma_max or sampler.sigma_max)
