"""What a run chose, in words, each with the flag that overrides it."""

from collections.abc import Sequence

from sigmaspace import cluster
from sigmaspace.data.codec import SIGMA_DATA
from sigmaspace.data.dataset import Dataset
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.registry import spell
from sigmaspace.training.batches import split
from sigmaspace.training.trainer import Trainer


def summary(data: Dataset, trainer: Trainer) -> list[str]:
    model, settings, device = trainer.model, trainer.settings, trainer.device
    codec, described = model.codec, model._describe()
    network = described["network"]
    if "options" in network:
        chosen = {
            key: value
            for key, value in network["options"].items()
            if key not in ("shape", "classes", "noise_span", "maps", "values")
        }
        network = {
            "class": spell(
                {**network, "options": {key: value for key, value in chosen.items() if value and key != "config"}}
            )
        }
    parameters = sum(parameter.numel() for parameter in model.parameters())
    low, high = sigma_range_of(model.denoiser)
    objective = described["objective"]["options"]
    rows = [
        ("data", f"{len(data):,} examples of {_by(data.examples.shape[1:])}, {codec.dtype}"),
        *([("--crop", _by(codec.data_shape))] if codec.data_shape != data.examples.shape[1:] else []),
        *([("--columns", _some(codec.names))] if codec.names else []),
        *([("--given", _some(model.given.codec.names) or _by(model.given.codec.data_shape))] if model.given else []),
        *(("", note) for note in data.notes),
        *([("classes", f"{len(model.classes)}: {_some(model.classes.names)}")] if model.classes else []),
        ("--holdout", f"{len(split(data, settings.holdout).held_out):,} examples"),
        ("--mean", _some([f"{mean:.4g}" for mean in codec.mean])),
        ("--std", _some([f"{scale * SIGMA_DATA:.4g}" for scale in codec.scale])),
        ("--recipe", settings.recipe),
        ("--schedule", spell(described["schedule"])),
        ("--sigma-min/max", f"{low:.4g} to {high:.4g}"),
        ("--preconditioning", spell(described["preconditioning"])),
        *((f"--{name}", spell(objective[name])) for name in ("density", "weight") if name in objective),
        ("--net", f"{network['class']} ({parameters:,} parameters)"),
        ("--batch", f"{settings.batch}, --micro-batch {trainer.micro_batch}, processes {cluster.size()}"),
        ("--optimiser", f"{settings.optimiser}, --lr {settings.lr:g}, --ema {settings.ema:g}"),
        ("--device", f"{device}, --precision {settings.precision}, --{'' if settings.compile else 'no-'}compile"),
        ("--steps", f"{settings.steps:,}") if settings.steps else ("--minutes", f"{settings.minutes:g}"),
    ]
    return [f"{name:<18} {text}" for name, text in rows]


def _by(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _some(texts: Sequence[str]) -> str:
    return ", ".join([*texts[:10], *(["..."] if len(texts) > 10 else [])])
