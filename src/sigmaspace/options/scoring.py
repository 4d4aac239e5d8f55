"""The options of `evaluate`, `likelihood`, `report` and `study`."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias, TypedDict

from sigmaspace.options import common, values
from sigmaspace.options.common import COUNT_FLAGS
from sigmaspace.options.declaration import Option, titled
from sigmaspace.options.lazy_types import Module, Tensor
from sigmaspace.options.sampling import BudgetOptions, GuidanceOptions, SamplerOptions, SpeedOptions
from sigmaspace.options.values import positive

STUDIES = "schedules, paths, decay, solvers, rho, loss, terms, steps, quality, flows, churn or drift"
MEASURES = {"frechet": "Frechet distance", "kernel": "KID (MMD)", "sliced_wasserstein": "sliced Wasserstein"}

Target: TypeAlias = Annotated[
    str | None,
    Option(
        "A column of a table to predict. Trees are trained on the samples, and tested on real rows.", metavar="COLUMN"
    ),
]


def measure_title(key: str) -> str:
    return MEASURES.get(key, key.replace("_", " "))


class LabelledOptions(TypedDict, total=False):
    labels: common.Labels
    condition: common.Conditions
    token_embeddings: common.TokenEmbeddings


class EvaluateOptions(LabelledOptions, BudgetOptions, SamplerOptions, GuidanceOptions, SpeedOptions, total=False):
    """The options of `evaluate`."""

    encoding: common.Encoding
    held_out: Annotated[
        Any,
        Option("Data that the model was not trained on, to compare its samples with.", metavar="DATA", is_path=True),
    ]
    samples: Annotated[
        Any,
        Option("A synthetic table, from any tool, to measure in place of new samples.", metavar="FILE", is_path=True),
    ]
    target: Target
    features: Annotated[
        common.PathLike | Callable[[Tensor], Tensor] | None,
        Option(
            "The features to compare in: the standard Inception weights as FILE.pth, for FID; fd-dinov2; a DINOv2 "
            "model's id or folder; values; or FILE.py:FUNCTION. Default: a small DINOv2 for pictures, and the "
            "standardised values for other data.",
            is_path=True,
        ),
    ]
    n: Annotated[
        int | None,
        Option(
            "The samples to compare, up to half of the data. Default: 1,000, or 5,000 rows of a table. FID and "
            "FD-DINOv2 take any number, and 50,000 by default.",
            check=positive(),
            flags=COUNT_FLAGS,
        ),
    ]
    crop: Annotated[
        bool, Option("Take patches of large examples, and do not resize them.", default=False, flags=["--crop"])
    ]
    quiet: common.Quiet


@titled("The ELBO (what is not given is chosen to make it tightest)")
class BoundOptions(TypedDict, total=False):
    paper: Annotated[
        bool,
        Option("Compute DDPM's own bound for a model with a table of betas, and otherwise VDM's.", flags=["--paper"]),
    ]
    steps: Annotated[int | None, Option("The number of steps T. Default: continuous time.", check=positive())]
    decoder: Annotated[
        str | None, Option("The decoder: vdm, which uses no network, or ddpm, a Gaussian round the x0 estimate.")
    ]
    decoder_std: Annotated[
        float | None, Option("The standard deviation of that Gaussian, in the units of sigma.", check=positive())
    ]


@titled("The probability-flow ODE")
class ODEOptions(TypedDict, total=False):
    hutchinson_vectors: Annotated[
        int | None,
        Option(
            "The random vectors that estimate the trace. Default: 1, or the exact trace in up to 16 dimensions.",
            known_as=["probes"],
            check=positive(),
        ),
    ]
    tolerance: Annotated[float, Option("The adaptive solver's tolerance.", default=1e-4, check=positive())]


class LikelihoodOptions(LabelledOptions, BoundOptions, ODEOptions, total=False):
    """The options of `likelihood`."""

    encoding: common.Encoding
    size: common.Size
    error: Annotated[
        float, Option("The Monte Carlo error to reach, in bits per dimension.", default=0.01, check=positive())
    ]
    max_draws: Annotated[
        int | None,
        Option(
            "The most Monte Carlo draws for each example. Default: 1,024, or 16 for the ODE.",
            known_as=["most_draws"],
            check=positive(),
        ),
    ]
    rank: Annotated[
        bool,
        Option("Go on until each example's own error is small enough to rank the examples.", default=False, flags=()),
    ]
    sigma_min: Annotated[float | None, Option("The lowest noise level.")]
    sigma_max: Annotated[float | None, Option("The highest noise level.")]
    seed: common.Seed
    precision: common.Precision
    quiet: common.Quiet


class ReportOptions(common.MachineOptions, common.EncoderOptions, common.OutputOptions, total=False):
    """The options of `report`."""

    data: Annotated[
        Any, Option("The training data, if it has moved or came from memory.", metavar="DATA", is_path=True)
    ]
    real_examples: Annotated[
        bool,
        Option(
            "Show real pictures or rows, and the samples that come nearest to them.",
            default=False,
            flags=["--real-examples"],
        ),
    ]
    target: Target
    features: common.Features
    n: Annotated[
        int | None,
        Option("The samples to measure. Default: as many as take a minute.", check=positive(), flags=COUNT_FLAGS),
    ]
    network: Annotated[
        Module | None, Option("For a run with an unregistered network, a module to load the weights into.", flags=())
    ]


class StudyOptions(LabelledOptions, common.OutputOptions, total=False):
    """The options of `study`."""

    data: Annotated[Any, Option("Real examples, best held out from training.", metavar="DATA", is_path=True)]
    only: Annotated[
        Sequence[str] | None,
        Option(
            f"The studies to run, separated by commas: {STUDIES}. Default: all.",
            parse=values.names,
            gather=",".join,
            metavar="NAMES",
        ),
    ]
    n: Annotated[
        int | None,
        Option(
            "The samples for each figure. Default: as many as take a few minutes.", check=positive(), flags=COUNT_FLAGS
        ),
    ]
    seed: common.Seed
    precision: common.Precision
