"""The options of `train`. Those of its data and of its model are in `training_data` and `training_model`.

A line here makes a keyword, a flag and a key of the config file, which a run records and prints in its summary. The
training step reads it from a field of the same name in `Plan`.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypedDict

from sigmaspace.options import common, values
from sigmaspace.options.common import PathLike
from sigmaspace.options.declaration import Option, titled
from sigmaspace.options.lazy_types import (
    Model,
)
from sigmaspace.options.training_data import ConditioningOptions, DataOptions
from sigmaspace.options.training_model import ModelOptions
from sigmaspace.options.values import LARGEST_INTEGER, positive, zero_or_more


class ConfigKeys(TypedDict, total=False):
    """What a config file may hold beside the options."""

    data: Annotated[Any, Option("The training data.", is_path=True)]
    out: Annotated[PathLike, Option("The run's folder.", is_path=True)]
    from_python: Annotated[Sequence[str], Option("The options that no file can hold, which must be passed again.")]


class TrainingBudgetOptions(TypedDict, total=False):
    minutes: Annotated[
        float | None,
        Option(
            "The budget in minutes. Default: 10, or that of the run being resumed.",
            check=positive(10**9),
            on_resume="growing",
        ),
    ]
    steps: Annotated[
        int | None,
        Option(
            "The budget in steps, with which one seed always gives one result.",
            check=positive(LARGEST_INTEGER),
            on_resume="growing",
        ),
    ]
    seed: common.Seed


class RunOptions(TrainingBudgetOptions, total=False):
    config: Annotated[
        PathLike | None,
        Option(
            "A TOML file of options, named as in Python. Flags and keywords win over it.",
            metavar="FILE.toml",
            on_resume="free",
        ),
    ]
    init: Annotated[
        PathLike | Model | None,
        Option("Fine-tune this model, which may be a diffusers checkpoint.", metavar="MODEL", is_path=True),
    ]
    plugin: common.Plugins
    overwrite: common.Overwrite
    quiet: common.Quiet


@titled("Optimisation")
class OptimisationOptions(TypedDict, total=False):
    batch: Annotated[
        int,
        Option(
            "The batch size, over all processes. Default: one that leaves a few thousand steps.",
            check=positive(LARGEST_INTEGER),
        ),
    ]
    optimizer: Annotated[
        str,
        Option(
            "The optimizer: muon or adam. Default: muon, or adam for fine-tuning and for distilling a large model.",
            check=values.one_of("muon", "adam"),
        ),
    ]
    lr: Annotated[
        float,
        Option(
            "The peak learning rate. Default: lower for larger networks and longer runs.",
            check=positive(1e30),
            known_as=["learning_rate"],
        ),
    ]
    ema: Annotated[
        float,
        Option("The EMA length, as a fraction of the run.", default=0.05, aliases=["sigma_rel"], metavar="SIGMA_REL"),
    ]


@titled("Saving and logging")
class SnapshotOptions(TypedDict, total=False):
    snapshots: Annotated[
        int,
        Option(
            "How many snapshots to keep for post-hoc EMA. A short run of a large model keeps fewer, or none.",
            default=16,
            check=zero_or_more,
        ),
    ]


@titled("Saving and logging")
class SavingOptions(TypedDict, total=False):
    save_every: Annotated[
        int | None,
        Option("The steps between checkpoints. Default: those of two minutes.", check=positive(), on_resume="free"),
    ]
    keep: Annotated[
        int,
        Option(
            "How many of the newest checkpoints to keep. A short run of a large model keeps one.",
            default=3,
            check=positive(),
            on_resume="free",
        ),
    ]
    tensorboard: Annotated[bool, Option("Log to RUN/tensorboard too.", default=False, on_resume="free")]
    callback: Annotated[
        Callable[[dict[str, float]], object] | None,
        Option(
            "A function that is called with the figures of each row of metrics.csv.",
            check=values.function,
            flags=(),
            on_resume="free",
        ),
    ]


@titled(common.MACHINE)
class TrainingMachineOptions(TypedDict, total=False):
    device: common.DeviceOption
    precision: common.Precision
    compile: common.Compile
    cuda_graphs: common.CudaGraphs
    micro_batch: Annotated[
        int | None,
        Option(
            "The examples in one pass of gradient accumulation. Default: as many as fit in memory.",
            check=positive(),
            on_resume="free",
        ),
    ]
    activation_checkpointing: Annotated[
        bool,
        Option(
            "Recompute each block's activations in the backward pass, which saves memory and costs time.",
            default=False,
            aliases=["gradient_checkpointing"],
            on_resume="free",
        ),
    ]
    workers: Annotated[
        int,
        Option(
            "The threads that fetch batches, and that decode shards.", default=1, check=positive(1024), on_resume="free"
        ),
    ]


class TrainOptions(
    RunOptions,
    DataOptions,
    ConditioningOptions,
    ModelOptions,
    OptimisationOptions,
    SnapshotOptions,
    SavingOptions,
    TrainingMachineOptions,
    total=False,
):
    """The options of `train`."""
