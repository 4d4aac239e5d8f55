"""The options of `train`.

A new one needs only a line here. It is then a keyword, a flag and a key of the config file, and it is recorded with a
run and printed in its summary.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from sigmaspace.options import common, values
from sigmaspace.options.common import GRIDS, SCHEDULES, SOLVERS, PathLike
from sigmaspace.options.declaration import Option, titled
from sigmaspace.options.lazy_types import (
    Codec,
    Conditioner,
    Density,
    Grid,
    Model,
    Module,
    Objective,
    Preconditioning,
    Prior,
    Schedule,
    Solver,
    TransformCodec,
    Weight,
)
from sigmaspace.options.values import LARGEST_INTEGER, fraction, positive, zero_or_more


class ConfigKeys(TypedDict, total=False):
    """What a config file may hold beside the options."""

    data: Annotated[Any, Option("The training data.", is_path=True)]
    out: Annotated[PathLike, Option("The run's folder.", is_path=True)]
    from_python: Annotated[Sequence[str], Option("The options that no file can hold, which must be passed again.")]


class BudgetOptions(TypedDict, total=False):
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


class RunOptions(BudgetOptions, total=False):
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


@titled("Data")
class DataOptions(TypedDict, total=False):
    columns: Annotated[
        Sequence[str] | None,
        Option(
            "The columns of a table to learn, separated by commas. Default: all.", parse=values.names, inherited=True
        ),
    ]
    types: Annotated[
        Mapping[str, str] | None,
        Option(
            "The type of a table's column: category, boolean, integer, decimal, money, amount, date, time, datetime, "
            "code, identifier or text. The flag may be repeated. Default: what its cells suggest.",
            flags=["--type", "--types"],
            known_as=["type", "dtype", "dtypes"],
            gather=values.by_column,
            check=values.mapping,
            metavar="COLUMN=TYPE",
            inherited=True,
        ),
    ]
    header: Annotated[
        bool | None, Option("Whether a table's first row names its columns. Default: what its cells suggest.")
    ]
    encoding: common.Encoding
    gaps: Annotated[
        Sequence[str] | None,
        Option(
            "Text that marks a gap in a table, such as -999. The flag may be repeated.",
            flags=["--gap"],
            known_as=["gap", "na_values"],
            gather=list,
            metavar="TEXT",
            inherited=True,
        ),
    ]
    min_count: Annotated[
        int | None,
        Option(
            "How many different rows of a table must hold a category, or reach a number, for the model to keep it. "
            "1 is for data that is not private. Default: 5.",
            check=positive(LARGEST_INTEGER),
            metavar="K",
        ),
    ]
    size: common.Size
    resample: Annotated[
        str | None,
        Option(
            "How to resize: nearest, lanczos or area. Default: nearest for label maps, lanczos for other 8-bit "
            "images, and area for deeper ones."
        ),
    ]
    crop: common.Crop
    channels: Annotated[
        int | None,
        Option("Read images with 1, 3 or 4 channels. Default: 1 if all are grey, and otherwise 3.", inherited=True),
    ]
    channel_axis: Annotated[str | None, Option("Where an array has its channels: first, last or none.", inherited=True)]
    masks: Annotated[
        bool | None,
        Option("Whether mask files weight the loss. Default: NAME-masklabel.png does; a folder of masks needs this."),
    ]
    flip: Annotated[bool, Option("Mirror half of the examples left to right.", default=False)]
    augment: Annotated[
        float,
        Option(
            "The probability of each of EDM's augmentations, such as 0.12.", default=0.0, check=fraction, inherited=True
        ),
    ]
    holdout: Annotated[
        float,
        Option(
            "The fraction of the data to validate on. Default: a folder's validation split, or else 0.02, or 0.1 of "
            "a table or of the windows of a series, up to 1,000 examples.",
            check=fraction,
        ),
    ]
    codec: Annotated[
        str | Codec | TransformCodec | None,
        Option(
            "The map from the data to the model's space. Default: affine, which standardises, or a table's quantiles.",
            kind="codec",
            inherited=True,
        ),
    ]
    autoencoder: Annotated[
        PathLike | None,
        Option(
            "Train on the latents of this diffusers autoencoder: a folder, or a Hub id such as "
            "stabilityai/sd-vae-ft-mse.",
            known_as=["vae"],
            metavar="MODEL",
            is_path=True,
            on_resume="adjustable",
        ),
    ]
    mean: Annotated[
        Sequence[float] | float | None,
        Option(
            "The mean to subtract: one value, or one for each channel. Default: the data's.",
            parse=values.numbers("--mean"),
            inherited=True,
        ),
    ]
    std: Annotated[
        Sequence[float] | float | None,
        Option(
            "The standard deviation to standardise by: one value, or one for each channel. Default: the data's.",
            parse=values.numbers("--std"),
            inherited=True,
        ),
    ]
    bounds: Annotated[
        Sequence[float | None] | None,
        Option(
            "The bounds that samples stay within, such as 0,inf, or none. Default: those that the data suggests.",
            parse=values.bounds,
            metavar="LOW,HIGH",
        ),
    ]
    discrete: Annotated[
        bool | None,
        Option("Whether samples take only the values in the data. Default: if there are at most 40.", inherited=True),
    ]


@titled("Conditioning")
class ConditioningOptions(TypedDict, total=False):
    labels: common.Labels
    classes: Annotated[
        bool | None,
        Option(
            "Whether sub-folders, or the labels of items, are classes. Default: they are, unless there are captions.",
            inherited=True,
        ),
    ]
    condition: common.Conditions
    condition_columns: Annotated[
        Sequence[str] | None,
        Option(
            "The columns of a table to condition on, separated by commas.",
            aliases=["given_columns"],
            parse=values.names,
            inherited=True,
        ),
    ]
    conditioner: Annotated[
        str | Conditioner | Mapping[str, str | Conditioner] | None,
        Option(
            "How the condition is encoded for the network. Several are given as NAME=CHOICE, or in Python as a dict. "
            "Default: images are concatenated, and numbers embedded.",
            gather=values.by_name,
            kind="conditioner",
            inherited=True,
        ),
    ]
    text_encoder: Annotated[
        PathLike | None,
        Option(
            "Train on the images' captions, as this transformers model embeds them: a folder, or a Hub id such as "
            "google-t5/t5-small.",
            metavar="MODEL",
            is_path=True,
            on_resume="adjustable",
        ),
    ]
    token_embeddings: common.TokenEmbeddings
    label_dropout: Annotated[
        float,
        Option("How often the conditions are dropped, for classifier-free guidance.", default=0.1, check=fraction),
    ]


@titled("Model (a choice takes options as NAME:option=value,...)")
class ModelOptions(TypedDict, total=False):
    recipe: Annotated[
        str, Option("The published design to follow: edm, vp, ve, iddpm, flow or vdm.", default="edm", inherited=True)
    ]
    paper: Annotated[
        bool, Option("Use the paper's constants, and do not fit them to the data.", default=False, inherited=True)
    ]
    net: Annotated[
        str | Module | None,
        Option(
            "The network: unet, dit, mlp, table or diffusers, as in unet:width=64. Default: table for a table, an mlp "
            "for other vectors and otherwise a unet, sized for the budget.",
            aliases=["network"],
            kind="network",
        ),
    ]
    schedule: Annotated[
        str | Schedule | None,
        Option(
            f"The noise schedule, which brings its own density and grid: {SCHEDULES}.",
            parse=values.schedule,
            kind="schedule",
            inherited=True,
        ),
    ]
    preconditioning: Annotated[
        str | Preconditioning | None,
        Option(
            "What the network predicts: mixture, edm, epsilon, x0, v, score, scaled-score, flow or flow-to-data. "
            "Default: the recipe's, which for edm is mixture, or columns for a table.",
            kind="preconditioning",
            inherited=True,
        ),
    ]
    objective: Annotated[
        str | Objective | None,
        Option("The loss: denoising, or variational (the ELBO). Default: the recipe's.", kind="objective"),
    ]
    density: Annotated[
        str | Density | None,
        Option(
            "The distribution of training noise levels: log-normal, log-uniform, uniform or discrete.",
            kind="density",
            inherited=True,
        ),
    ]
    weight: Annotated[
        str | Weight | None,
        Option("The loss weighting: edm, snr, min-snr, constant, native or learned.", kind="weight", inherited=True),
    ]
    prior: Annotated[
        str | Prior | None,
        Option(
            "The distribution that sampling starts from: isotropic or mixture. Default: the preconditioning's mixture, "
            "if it has one.",
            kind="prior",
            inherited=True,
        ),
    ]
    timesteps: Annotated[
        int | None,
        Option("The number of steps T in the ELBO. Default: continuous time.", check=positive(10**6), inherited=True),
    ]
    sigma_min: Annotated[
        float | None, Option("The lowest noise level. Default: the schedule's.", check=positive(), inherited=True)
    ]
    sigma_max: Annotated[
        float | None,
        Option(
            "The highest noise level. Default: five times the data's spread along its first principal component.",
            check=positive(),
            inherited=True,
        ),
    ]
    solver: Annotated[
        str | Solver | None,
        Option(f"The solver that the model samples with by default: {SOLVERS}.", kind="solver", inherited=True),
    ]
    grid: Annotated[
        str | Grid | None,
        Option(
            f"The grid that the model samples on by default: {GRIDS}.", parse=values.grid, kind="grid", inherited=True
        ),
    ]
    boost: Annotated[
        float | None,
        Option(
            "The boost that the model samples with by default, where 1 is none. Default: chosen on held-out data.",
            check=positive(),
        ),
    ]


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
            aliases=["optimiser"],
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
class MachineOptions(TypedDict, total=False):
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
    MachineOptions,
    total=False,
):
    """The options of `train`."""
