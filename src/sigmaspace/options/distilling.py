"""The options of `distill`."""

from typing import Annotated, TypedDict

from sigmaspace.options import common
from sigmaspace.options.declaration import Option, titled
from sigmaspace.options.training import (
    OptimisationOptions,
    SavingOptions,
    TrainingBudgetOptions,
    TrainingMachineOptions,
)
from sigmaspace.options.values import positive


@titled("Teacher")
class TeacherOptions(TypedDict, total=False):
    sigma_max: Annotated[
        float | None,
        Option("The noise level that a sample starts from. Default: higher for a larger budget.", check=positive()),
    ]
    teacher_steps: Annotated[
        int | None,
        Option(
            "The steps in which the teacher makes a sample. Default: more for a larger budget.", check=positive(1000)
        ),
    ]


class SourceOptions(TypedDict, total=False):
    labels: common.Labels
    condition: common.Conditions
    token_embeddings: common.TokenEmbeddings
    crop: common.Crop
    plugin: common.Plugins


class DistillOptions(
    TrainingBudgetOptions,
    SourceOptions,
    common.EncoderOptions,
    common.OutputOptions,
    TeacherOptions,
    OptimisationOptions,
    SavingOptions,
    TrainingMachineOptions,
    total=False,
):
    """The options of `distill`."""
