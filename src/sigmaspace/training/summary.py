"""What a run chose, in words, each with the flag that overrides it."""

from collections.abc import Sequence

import torch

from sigmaspace.data.codec import SIGMA_DATA
from sigmaspace.data.dataset import Dataset
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.models.model import Model
from sigmaspace.registry import spell
from sigmaspace.training.plan import Settings


def summary(data: Dataset, model: Model, settings: Settings, device: torch.device) -> list[str]:
    codec, described = model.codec, model._describe()
    network = described["network"]
    if "options" in network:
        chosen = {
            key: value
            for key, value in network["options"].items()
            if key not in ("shape", "classes", "noise_span", "maps", "values")
        }
        network = {"class": spell({**network, "options": {key: value for key, value in chosen.items() if value}})}
    parameters = sum(parameter.numel() for parameter in model.parameters())
    low, high = sigma_range_of(model.denoiser)
    objective = described["objective"]["options"]
    rows = [
        ("data", f"{len(data.examples):,} examples of {'x'.join(map(str, codec.data_shape))}, {codec.dtype}"),
        *(("", note) for note in data.notes),
        *([("classes", f"{len(model.classes)}: {_some(model.classes.names)}")] if model.classes else []),
        ("--mean", _some([f"{mean:.4g}" for mean in codec.mean])),
        ("--std", _some([f"{scale * SIGMA_DATA:.4g}" for scale in codec.scale])),
        ("--recipe", settings.recipe),
        ("--schedule", spell(described["schedule"])),
        ("--sigma-min/max", f"{low:.4g} to {high:.4g}"),
        ("--preconditioning", spell(described["preconditioning"])),
        *((f"--{name}", spell(objective[name])) for name in ("density", "weight") if name in objective),
        ("--net", f"{network['class']} ({parameters:,} parameters)"),
        ("--batch", str(settings.batch)),
        ("--optimiser", f"{settings.optimiser}, --lr {settings.lr:g}, --ema {settings.ema:g}"),
        ("--device", f"{device}, --precision {settings.precision}, --{'' if settings.compile else 'no-'}compile"),
        ("--steps", f"{settings.steps:,}") if settings.steps else ("--minutes", f"{settings.minutes:g}"),
    ]
    return [f"{name:<18} {text}" for name, text in rows]


def _some(texts: Sequence[str]) -> str:
    return ", ".join([*texts[:10], *(["..."] if len(texts) > 10 else [])])
