"""The options of `export`."""

from typing import Annotated

from sigmaspace.options import common
from sigmaspace.options.declaration import Option
from sigmaspace.options.sampling import BudgetOptions, ConditionOptions, First, GuidanceOptions, SamplerOptions
from sigmaspace.options.values import positive


class ExportOptions(BudgetOptions, SamplerOptions, ConditionOptions, GuidanceOptions, total=False):
    """The options of `export`. Those of sampling need `with_sampler`."""

    with_sampler: Annotated[
        bool,
        Option(
            "Export the whole sampler, from noise and condition to data, and not only the denoiser.",
            default=False,
            flags=["--with-sampler"],
        ),
    ]
    n: Annotated[
        int | None,
        Option("How many samples a .npz file holds the inputs of.", check=positive(), flags=common.COUNT_FLAGS),
    ]
    first: First
    precision: Annotated[str, Option("The type of the weights: float32, float16 or bfloat16.", default="float32")]
    overwrite: common.Overwrite


# An exported sampler takes its noise as an input.
del ExportOptions.__annotations__["noise"]
