"""The options of `train` that say how its data and conditions are read and encoded."""

from collections.abc import Mapping, Sequence
from typing import Annotated, TypedDict

from sigmaspace.options import common, values
from sigmaspace.options.common import PathLike
from sigmaspace.options.declaration import Option, titled
from sigmaspace.options.lazy_types import (
    Codec,
    Conditioner,
    Module,
    TransformCodec,
)
from sigmaspace.options.values import LARGEST_INTEGER, fraction, positive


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
    rule: Annotated[
        Sequence[str] | str | None,
        Option(
            "A rule that every sample of a table keeps, such as 'shipped >= ordered' or 'total == price * count'. "
            "The flag may be repeated.",
            known_as=["constraint", "constraints"],
            parse=lambda text: [text],
            gather=list,
            check=values.texts,
            metavar="EXPRESSION",
            inherited=True,
        ),
    ]
    rules: Annotated[
        bool | None,
        Option(
            "Whether to find the rules that a table's rows keep, and keep them in samples. Default: on.",
            check=values.switch,
            inherited=True,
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
            known_as=["given_columns"],
            parse=values.names,
            inherited=True,
        ),
    ]
    conditioner: Annotated[
        str | Conditioner | Module | Mapping[str, str | Conditioner | Module] | None,
        Option(
            "How the condition is encoded for the network. Several are given as NAME=CHOICE, or in Python as a dict. "
            "Default: convolutional for a picture with other axes than the data, perceptron for the vector of a "
            "posterior, and otherwise fixed, which passes the numbers as they are.",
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
