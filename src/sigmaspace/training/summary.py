"""What a run chose, in words, each with the flag that overrides it."""

from collections import defaultdict
from itertools import groupby
from typing import Any, cast

import numpy as np

from sigmaspace import cluster
from sigmaspace.data.codec import SIGMA_DATA, Codec
from sigmaspace.data.conditioners.base import LABEL, TEXT, UNNAMED
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.discrete import Discrete
from sigmaspace.data.limits import Limits
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.distillation.student import NoData
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.objectives import DenoisingLoss
from sigmaspace.maths.priors import Isotropic
from sigmaspace.model import summary as words
from sigmaspace.model.base import BaseModel
from sigmaspace.model.summary import by, choice, some
from sigmaspace.options.declaration import flag_for
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.text.conditioners import Text
from sigmaspace.training.disk import DiskUse
from sigmaspace.training.reproducing import as_flags
from sigmaspace.training.settings import OPTIONS, Settings, plain, recorded
from sigmaspace.training.step import Trainer

Rows = list[tuple[str, str]]
MAX_LINES = 40


def summary(data: Dataset, source: Source, held_out: Source | None, trainer: Trainer, disk: DiskUse) -> list[str]:
    format = trainer.model.codec.format
    shape = by(data.examples.shape[1:]) + " columns" * (len(format.shape) == 1)
    count = f"{len(data):,}" if isinstance(source, ArraySource) else f"{choice(source)}, a stream of"
    held = f"{len(held_out.rows):,}" if isinstance(held_out, ArraySource) else "0" if held_out is None else "its own"
    examples = f"rows of {shape}" if data.schema else f"examples of {shape}, {format.dtype}"
    held += " examples" + ", which choose the weights to keep" * bool(trainer.best and held_out)
    recomputed = ", --activation-checkpointing" * bool(trainer.checkpointed)
    rows = [
        ("data", "none" if isinstance(source, NoData) else f"{count} {examples}"),
        *(("", note) for note in data.notes),
        *([("--channel-axis", _reading(format))] if len(format.shape) > 1 and not data.channel_axis else []),
        ("--holdout", held),
        *choices(trainer.model, trainer.settings),
        *_frozen_rows(trainer.model, "init" in trainer.settings),
        ("disk", str(disk)),
        (
            "--device",
            f"{trainer.device}, --micro-batch {trainer.micro_batch}{recomputed}, processes {cluster.world_size()}",
        ),
    ]
    return [f"{name:<18} {text}" for name, text in rows]


def _frozen_rows(model: BaseModel, is_fine_tuning: bool) -> Rows:
    total = sum(parameter.numel() for parameter in model.parameters())
    frozen = sum(parameter.numel() for parameter in model.parameters() if not parameter.requires_grad)
    if not frozen and not is_fine_tuning:
        return []
    return [("frozen", f"{frozen:,} parameters, which leaves {total - frozen:,} to train")]


def choices(model: BaseModel, settings: Settings) -> Rows:
    """The model's parts as they came out, and then every other setting under its heading of `--help`."""
    rows, lines = [*_data_rows(model), *_model_rows(model, settings)], defaultdict(list)
    hidden = {
        "types",
        "holdout",
        "sigma_min",
        "sigma_max",
        *([] if model.conditioners.from_data else ["label_dropout"]),
    }
    values = recorded(settings)
    for name, option in OPTIONS.items():
        if (
            (value := values.get(name)) is None
            or name in hidden
            or flag_for(name) in dict(rows)
            or (option.inherited and "init" in settings)
        ):
            continue
        if value or value != option.default or name == "seed":
            lines[(option.title or "Run").partition(" (")[0].lower()].append(as_flags(name, plain(option, value)))
    return rows + [(title, ", ".join(" ".join(flags)[:80] for flags in line)) for title, line in lines.items()]


def _data_rows(model: BaseModel) -> Rows:
    format, standardising = model.codec.format, getattr(model.codec, "latent", model.codec.format)
    origin = np.array(format.origin or [0] * format.shape[0], np.float64)
    means = np.add(standardising.mean, origin if standardising is format else 0)
    own_space = model.codec is not format
    after = " (of the codec's result)" * own_space
    names = {LABEL: "--labels", UNNAMED: "--condition"}
    names |= {TEXT: "--text-encoder"} if isinstance(model.conditioners.get(TEXT), Text) else {}
    texts = [(name, words.conditioner(model.conditioners[name])) for name in model.conditioners.from_data]
    conditions = [
        (names.get(name, "--condition"), text if name in names else f"{name}: {text}") for name, text in texts
    ]
    if isinstance(format, TableCodec):
        return [*_column_rows(format), *conditions]
    return [
        *([("--columns", some(format.names))] if format.names else []),
        *conditions,
        *(_codec_rows(model.codec) if own_space else []),
        ("--mean", some([f"{mean:.4g}" for mean in means]) + after),
        ("--std", some([f"{scale * SIGMA_DATA:.4g}" for scale in standardising.scale]) + after),
        *([("--bounds", _bounds(format, format.limits, origin, not own_space))] if format.limits else []),
        *([("--discrete", _discrete(format, format.discrete))] if format.discrete else []),
    ]


def _codec_rows(codec: AnyCodec) -> Rows:
    text = f"{choice(codec)}, to {by(codec.shape)}"
    if not isinstance(codec, Autoencoder):
        return [("--codec", text)]
    error = f"The reconstruction error is {codec.error} (root mean square), a PSNR of {codec.psnr:.1f} dB"
    return [("--autoencoder", text), ("", f"{error}. No sample is truer than that; a larger --size lowers it")]


def _column_rows(codec: TableCodec) -> Rows:
    """A line for each column, but that neighbours of one type share a line in a wide table."""
    texts = [
        (column.name, f"{column}" + f", {100 * pieces[0].share:.2g}% gaps" * has_gaps)
        for column, pieces, has_gaps in zip(codec.schema.columns, codec.pieces, codec.has_gaps, strict=True)
    ]
    texts += [(name, f"{reason}, left out") for name, reason in codec.schema.left_out.items()]
    groups = groupby(texts, lambda one: one[1] if len(texts) > MAX_LINES else one)
    lines = [f"{', '.join(name for name, _ in rows)}: {rows[0][1]}" for rows in (list(group) for _, group in groups)]
    return [("" if index else "--type", line) for index, line in enumerate(lines)]


def _model_rows(model: BaseModel, settings: Settings) -> Rows:
    denoiser, objective = cast(Denoiser, model.denoiser), model.objective
    parts: dict[str, Any] = {"schedule": model.schedule, "preconditioning": denoiser.preconditioning}
    if type(objective) is DenoisingLoss:
        parts |= {"density": objective.density, "weight": objective.weight}
    else:
        parts["objective"] = objective
    parts |= {} if isinstance(model.prior, Isotropic) else {"prior": model.prior}
    return [
        *([] if "init" in settings else [("--recipe", settings["recipe"])]),
        ("--sigma-min/max", "{:.4g} to {:.4g}".format(*denoiser.sigma_range)),
        *((flag_for(name), choice(part)) for name, part in parts.items() if part is not None),
        ("--net", words.network(model)),
    ]


def _reading(codec: Codec) -> str:
    """How the axes of an array were understood."""
    channels, *size = codec.shape
    kind = {1: "a signal", 2: "an image", 3: "a volume"}.get(len(size), "an array")
    parts = "with no channels and one scale" if codec.channel_axis == "none" else f"with {channels} channels"
    return f"{codec.channel_axis}: each example is read as {kind} of {by(size)}, {parts}"


def _bounds(codec: Codec, limits: Limits, origin: np.ndarray, keeps_masses: bool) -> str:
    masses = keeps_masses & (np.add(limits.gap_below, limits.gap_above) > 0)
    texts = [
        f"{_name(codec, channel)}{low + origin[channel]:.6g} to {high + origin[channel]:.6g}"
        + " (with a point mass on a bound)" * bool(masses[channel])
        for channel, (low, high) in enumerate(limits.values().T)
        if np.isfinite([low, high]).any()
    ]
    return some(texts)


def _discrete(codec: Codec, discrete: Discrete) -> str:
    if discrete.colours:
        return f"samples take only the {len(discrete.colours)} colours seen (--no-discrete allows any)"
    counts = [f"{_name(codec, c)}{len(seen)}" for c, seen in zip(discrete.channels, discrete.values, strict=True)]
    return f"samples take only the values seen, which number {some(counts)} (--no-discrete allows any)"


def _name(codec: Codec, channel: int) -> str:
    return f"{codec.columns[channel]}: " if codec.shape[0] > 1 else ""
