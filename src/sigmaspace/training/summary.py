"""What a run chose, in words, each with the flag that overrides it."""

from collections.abc import Sequence

import numpy as np

from sigmaspace import cluster
from sigmaspace.data.codec import SIGMA_DATA, Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.discrete import Discrete
from sigmaspace.data.limits import Limits
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.models.model import Model
from sigmaspace.registry import spell
from sigmaspace.training.batches import split
from sigmaspace.training.settings import Settings
from sigmaspace.training.step import Trainer

FROM_THE_DATA = ("shape", "classes", "noise_span", "maps", "values", "config")


def summary(data: Dataset, trainer: Trainer) -> list[str]:
    codec, settings = trainer.model.codec, trainer.settings
    shape = _by(data.examples.shape[1:]) + " columns" * (len(codec.shape) == 1)
    rows = [
        ("data", f"{len(data):,} examples of {shape}, {codec.dtype}"),
        *(("", note) for note in data.notes),
        *([("--channel-axis", _reading(codec))] if len(codec.shape) > 1 and not data.channel_axis else []),
        *([("--crop", _by(codec.data_shape))] if codec.data_shape != data.examples.shape[1:] else []),
        ("--holdout", f"{len(split(data, settings).held_out):,} examples"),
        *choices(trainer.model, settings),
        ("--device", f"{trainer.device}, --micro-batch {trainer.micro_batch}, processes {cluster.world_size()}"),
    ]
    return [f"{name:<18} {text}" for name, text in rows]


def choices(model: Model, settings: Settings) -> list[tuple[str, str]]:
    codec, described = model.codec, model._describe()
    network, objective = described["network"], described["objective"]["options"]
    chosen = {key: value for key, value in network.get("options", {}).items() if value and key not in FROM_THE_DATA}
    parameters = sum(parameter.numel() for parameter in model.parameters())
    low, high = sigma_range_of(model.denoiser)
    origin = np.array(codec.origin or [0] * codec.shape[0], np.float64)
    return [
        *([("--columns", _some(codec.names))] if codec.names else []),
        *([("--given", _some(model.given.codec.names) or _by(model.given.codec.data_shape))] if model.given else []),
        *([("classes", f"{len(model.classes)}: {_some(model.classes.names)}")] if model.classes else []),
        ("--mean", _some([f"{mean:.4g}" for mean in np.add(codec.mean, origin)])),
        ("--std", _some([f"{scale * SIGMA_DATA:.4g}" for scale in codec.scale])),
        *([("--bounds", _bounds(codec, codec.limits, origin))] if codec.limits else []),
        *([("--discrete", _discrete(codec, codec.discrete))] if codec.discrete else []),
        ("--recipe", settings.recipe),
        *([("--schedule", spell(described["schedule"]))] if model.schedule else []),
        ("--sigma-min/max", f"{low:.4g} to {high:.4g}"),
        ("--preconditioning", spell(described["preconditioning"], "preconditioning")),
        *((f"--{name}", spell(objective[name])) for name in ("density", "weight") if objective.get(name)),
        ("--net", f"{network.get('class') or spell({**network, 'options': chosen})} ({parameters:,} parameters)"),
        ("--batch", f"{settings.batch}, --seed {settings.seed}"),
        ("--optimiser", f"{settings.optimiser}, --lr {settings.lr:g}, --ema {settings.ema:g}"),
        ("--precision", f"{settings.precision}, --{'' if settings.compile else 'no-'}compile"),
        ("--steps", f"{settings.steps:,}") if settings.steps else ("--minutes", f"{settings.minutes:g}"),
    ]


def _reading(codec: Codec) -> str:
    """How the axes of an array were understood."""
    channels, *size = codec.shape
    kind = {1: "a signal", 2: "an image", 3: "a volume"}.get(len(size), "an array")
    parts = "with no channels and one scale" if codec.channel_axis == "none" else f"with {channels} channels"
    return f"{codec.channel_axis}: each example is read as {kind} of {_by(size)}, {parts}"


def _bounds(codec: Codec, limits: Limits, origin: np.ndarray) -> str:
    texts = [
        f"{_name(codec, channel)}{low + origin[channel]:.6g} to {high + origin[channel]:.6g}"
        + " (with a point mass on a bound)" * bool(limits.gap_below[channel] or limits.gap_above[channel])
        for channel, (low, high) in enumerate(limits.values().T)
        if np.isfinite([low, high]).any()
    ]
    return _some(texts)


def _discrete(codec: Codec, discrete: Discrete) -> str:
    if discrete.colours:
        return f"samples take only the {len(discrete.colours)} colours seen (--no-discrete allows any)"
    counts = [f"{_name(codec, c)}{len(seen)}" for c, seen in zip(discrete.channels, discrete.values, strict=True)]
    return f"samples take only the values seen, which number {_some(counts)} (--no-discrete allows any)"


def _name(codec: Codec, channel: int) -> str:
    return f"{codec.columns[channel]}: " if codec.shape[0] > 1 else ""


def _by(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _some(texts: Sequence[str]) -> str:
    return ", ".join([*texts[:10], *(["..."] if len(texts) > 10 else [])])
