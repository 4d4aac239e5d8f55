"""The options of sampling, editing and tuning."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias, TypedDict

from sigmaspace.options import common, values
from sigmaspace.options.common import COUNT_FLAGS, GRIDS, SCHEDULES, SOLVERS, PathLike
from sigmaspace.options.declaration import Option, titled
from sigmaspace.options.lazy_types import (
    Generator,
    Grid,
    Guidance,
    Model,
    Sampler,
    Schedule,
    Solver,
    Tensor,
    TunedSampler,
)
from sigmaspace.options.values import positive

OneGuidance: TypeAlias = float | str | Guidance | Callable[[Tensor], Tensor]
SAMPLER = "Sampler (a choice takes options as NAME:option=value,...)"


@titled(SAMPLER)
class SolverOptions(TypedDict, total=False):
    steps: Annotated[
        int | None,
        Option(
            "The number of solver steps, in place of a budget of evaluations.",
            known_as=["num_inference_steps", "num_steps"],
        ),
    ]
    solver: Annotated[str | Solver | None, Option(f"The solver: {SOLVERS}.")]
    grid: Annotated[str | Grid | None, Option(f"The spacing of the noise levels: {GRIDS}.", parse=values.grid)]
    schedule: Annotated[
        str | Schedule | None,
        Option(
            f"The time parameterisation that the solver steps in: {SCHEDULES}.", parse=values.schedule, is_path=True
        ),
    ]
    sigma_min: Annotated[float | None, Option("The last noise level before zero.")]
    sigma_max: Annotated[float | None, Option("The first noise level. Default: lower for fewer steps.")]
    eta: Annotated[float | None, Option("The fresh noise in each step: 0 solves the ODE, and 1 is ancestral sampling.")]
    s_churn: Annotated[float | None, Option("The amount of churn, as in EDM's stochastic sampler.")]
    s_tmin: Annotated[float | None, Option("The lowest noise level that is churned.")]
    s_tmax: Annotated[float | None, Option("The highest noise level that is churned.")]
    s_noise: Annotated[float | None, Option("The factor on churn's noise. Default: 1.")]
    clamp: Annotated[
        bool | None, Option("Clamp each x0 estimate to the data's bounds. Default: as the model's sampler does.")
    ]
    boost: Annotated[
        float | None,
        Option("A factor on what the network adds to a model's mixture, where 1 is none. Default: the model's own."),
    ]


@titled(SAMPLER)
class SamplerOptions(SolverOptions, total=False):
    paper: Annotated[bool, Option("Use the sampler of the model's paper.", default=False, flags=["--paper"])]
    sampler: Annotated[
        PathLike | Sampler | TunedSampler | None,
        Option("A file that tune wrote, or in Python a Sampler or a TunedSampler.", metavar="FILE", is_path=True),
    ]
    tuned: Annotated[
        bool, Option("Use a tuned sampler, if the model has one for this budget of evaluations.", default=True)
    ]
    noise: Annotated[
        Any,
        Option(
            "Unit Gaussian noise to start from, shaped as the model's space is, with channels first.",
            metavar="FILE.npy",
            is_path=True,
        ),
    ]


@titled("Conditioning and guidance")
class GuidanceOptions(TypedDict, total=False):
    guidance: Annotated[
        OneGuidance | Sequence[OneGuidance] | None,
        Option(
            "The weight of classifier-free guidance, where 1 is none; a reward function, or FILE.py:FUNCTION; a "
            "Guidance, or its name; or several of these, by repeating the flag or as a list. Default: the model's own.",
            parse=values.number_or_text,
            gather=values.guidances,
            metavar="WEIGHT",
            is_path=True,
        ),
    ]
    negative_prompt: Annotated[
        str | None,
        Option("A text to guide away from, in place of no text. It needs a guidance weight.", metavar="TEXT"),
    ]
    guide: Annotated[
        Model | None, Option("A weaker model to guide away from (autoguidance).", metavar="MODEL", is_path=True)
    ]
    interval: Annotated[
        tuple[float, float] | None, Option("Guide only between these two noise levels.", metavar="LOW HIGH")
    ]


@titled("Conditioning and guidance")
class ConditionOptions(TypedDict, total=False):
    label: Annotated[
        str | int | Sequence[str | int] | None,
        Option(
            "The class, or in Python one for each sample. Default: for sampling, drawn as often as in the data; for "
            "editing, none.",
            flags=["--class", "--label"],
            known_as=["class", "classes", "class_labels"],
            metavar="NAME",
        ),
    ]
    condition: Annotated[
        Any,
        Option(
            "The conditions, which the samples take in turn: images, an array, a table, numbers or a text. Several are "
            "given as NAME=VALUE, or in Python as a dict.",
            known_as=["given"],
            gather=values.by_name,
            metavar="FILE",
            is_path=True,
        ),
    ]
    prompt: Annotated[
        str | Sequence[str] | None,
        Option(
            "The text to make samples of, for a model of captions. The samples take several in turn, as a repeated "
            "flag or a list. Default: none, or for editing each image's caption.",
            gather=list,
            known_as=["caption", "text"],
            metavar="TEXT",
        ),
    ]
    prompts: Annotated[
        PathLike | Sequence[str] | None,
        Option(
            "A file with a prompt on each line, or in the text column of a .csv or .jsonl file.",
            known_as=["prompt_file", "prompts_file"],
            metavar="FILE",
            is_path=True,
        ),
    ]
    token_embeddings: Annotated[
        Any,
        Option(
            "For a model of token embeddings, those that the samples take in turn, [N, tokens, width].",
            known_as=["prompt_embeds"],
            metavar="FILE.npy",
            is_path=True,
        ),
    ]
    encoding: common.Encoding


class SpeedOptions(TypedDict, total=False):
    batch: Annotated[
        int | None,
        Option(
            "The samples to make at a time, which does not change their noise.", check=positive(), title=common.MACHINE
        ),
    ]
    precision: common.Precision
    compile: common.Compile
    cuda_graphs: common.CudaGraphs


Evals: TypeAlias = Annotated[
    int | None, Option("The most function evaluations (NFE) to spend on each sample.", aliases=["nfe"])
]
First: TypeAlias = Annotated[
    int,
    Option(
        "The number of the first sample, to go on where another job ended.",
        default=0,
        check=values.zero_or_more,
        metavar="K",
    ),
]


class BudgetOptions(TypedDict, total=False):
    """For a job that judges or shows a model, and so takes the same samples each time."""

    seed: common.Seed
    evals: Evals


class DrawOptions(TypedDict, total=False):
    """For a job that makes samples for the user."""

    seed: Annotated[
        int,
        Option(
            "Each sample depends only on this seed and its own number. Default: a new one, which is shown.",
            check=values.seed,
        ),
    ]
    generator: Annotated[
        Generator | None,
        Option("A torch generator to draw the seed from, in place of `seed`. Each call moves it on.", flags=()),
    ]
    first: First
    evals: Evals


class ProgressOptions(TypedDict, total=False):
    progress: Annotated[
        Callable[[float], object] | None,
        Option(
            "A function that is called after each step with the fraction that is done.", known_as=["report"], flags=()
        ),
    ]


class JobOptions(
    DrawOptions, SamplerOptions, ConditionOptions, GuidanceOptions, SpeedOptions, ProgressOptions, total=False
):
    """The options of any sampling job."""


class SizeOptions(TypedDict, total=False):
    size: Annotated[
        int | str | Sequence[int] | None,
        Option(
            "Sample at this size, on overlapping tiles. It suits a model that was trained with --crop.",
            known_as=["height", "width", "shape"],
            metavar="HxW",
        ),
    ]


@titled("Posterior sampling")
class MethodOptions(TypedDict, total=False):
    method: Annotated[
        str | None,
        Option(
            "mmps, which is exact for a Gaussian prior; wiener, which needs no backward pass; dps; or particles, which "
            "give each mode its true share. Default: mmps, after particles where there are modes.",
            check=values.one_of("mmps", "wiener", "dps", "particles"),
            metavar="NAME",
        ),
    ]
    step_size: Annotated[float | None, Option("DPS's step size. Default: 1.", check=positive(), known_as=["zeta"])]


class InvertOptions(JobOptions, total=False):
    """The options of `Model.invert`."""

    trajectory: Annotated[
        bool, Option("Return the state at every noise level, along a new first axis.", default=False, flags=())
    ]


@titled("Tables")
class RowOptions(TypedDict, total=False):
    given: Annotated[
        Any,
        Option(
            "A table of some of the columns. The rows take its rows in turn, and their other cells are sampled.",
            metavar="FILE",
            is_path=True,
        ),
    ]
    where: Annotated[
        Mapping[str, Any] | Sequence[str] | str | None,
        Option(
            "What every row must satisfy: COLUMN=VALUE, or a range by <, <=, > or >=. The flag may be repeated. "
            "In Python, one such text, a list of them, or a dict of each column's value.",
            gather=list,
            check=values.texts_or_mapping,
            metavar="COLUMN=VALUE",
        ),
    ]
    balance: Annotated[
        str | None, Option("A column whose values the rows take in turn, so that each is as common.", metavar="COLUMN")
    ]
    gaps: Annotated[bool, Option("Leave cells empty as often as the data does.", default=True)]


class FrameOptions(TypedDict, total=False):
    frame: Annotated[
        bool | str | None,
        Option(
            "Return rows as a DataFrame, which may be named as pandas or polars. Default: unless all are numbers.",
            known_as=["as_frame", "dataframe"],
            flags=(),
        ),
    ]


class PerConditionOptions(TypedDict, total=False):
    per_condition: Annotated[
        int | None,
        Option(
            "Make this many samples of the first condition, then as many of the second, and so on, in place of a "
            "count. In Python, a tensor of them is [conditions, count, ...].",
            check=positive(),
            title="Conditioning and guidance",
            metavar="N",
        ),
    ]


class SampleOptions(InvertOptions, PerConditionOptions, SizeOptions, RowOptions, FrameOptions, total=False):
    """The options of `Model.sample`."""

    on_device: Annotated[
        bool,
        Option(
            "Return floats that are not rounded to the data's type, on the model's device.", default=False, flags=()
        ),
    ]
    grad: Annotated[
        bool,
        Option(
            "Return such floats with a gradient, to the weights and to any noise or condition that requires one.",
            default=False,
            flags=(),
        ),
    ]


class EditOptions(JobOptions, FrameOptions, total=False):
    """The options of `Model.sdedit` and `Model.interpolate`."""

    n: Annotated[
        int | None,
        Option("The results for each example. Default: 1, or 8 frames of an interpolation.", flags=COUNT_FLAGS),
    ]
    keep_size: Annotated[
        bool,
        Option(
            "Edit examples at their own size, on overlapping tiles, and do not resize them to the model's.",
            default=False,
            flags=["--keep-size"],
        ),
    ]


class InpaintOptions(EditOptions, MethodOptions, total=False):
    """The options of `Model.inpaint`."""


class TuneOptions(SamplerOptions, ConditionOptions, GuidanceOptions, SpeedOptions, common.OutputOptions, total=False):
    """The options of `tune`."""

    teachers: Annotated[
        int | None, Option("The converged ODE trajectories to learn from. Default: as many as take a few minutes.")
    ]
    trials: Annotated[int | None, Option("The grids of noise levels to try. Default: as many as take a few minutes.")]
    seed: Annotated[int, Option("The seed of the teachers' noise.", default=0, check=values.seed)]
