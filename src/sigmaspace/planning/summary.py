"""What a run chose, in words, each with the flag that overrides it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, cast

from sigmaspace import cluster
from sigmaspace.data.conditioners.base import LABEL, TEXT, UNNAMED
from sigmaspace.data.format import Format
from sigmaspace.data.source import Source
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.data.wording import shape_text
from sigmaspace.distillation.no_data import NoData
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.latents.training import autoencoder_rows
from sigmaspace.maths.capabilities import Part, name_and_options
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.objectives import DenoisingLoss
from sigmaspace.maths.priors import Isotropic
from sigmaspace.modality import modality_of
from sigmaspace.modality.summaries import Rows
from sigmaspace.model import summary as model_summary
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for
from sigmaspace.planning.data import TrainingData
from sigmaspace.training.reproducing import as_flags
from sigmaspace.training.settings import OPTIONS, as_config_value, recorded, with_train_defaults
from sigmaspace.training.trainer import Trainer

#: These have rows of their own, under other names.
SHOWN_ELSEWHERE = {"types", "holdout", "sigma_min", "sigma_max"}
MAX_SETTING_LENGTH = 80
ARRAY_NOUNS = {1: "a signal", 2: "an image", 3: "a volume"}


def summary(
    data: TrainingData, held_out: Source | None, trainer: Trainer, settings: Mapping[str, Any], disk: str
) -> list[str]:
    """The lines that a run prints before its first step. `settings` are those of its record."""
    rows = [
        *_data_rows(data, trainer.model.codec.format),
        ("--holdout", _held_out(held_out, trainer.plan.keeps_best)),
        *choices(trainer.model, settings),
        *_frozen_rows(trainer.model, trainer.plan.is_finetuning),
        ("disk", disk),
        ("--device", _machine(trainer)),
    ]
    return [f"{name:<18} {text}" for name, text in rows]


def choices(model: BaseModel, settings: Mapping[str, Any]) -> Rows:
    """The model's parts as they came out, and then every other setting under its heading of `--help`."""
    is_finetuning = "init" in settings  # which is None for a model that came from memory
    settings = recorded(with_train_defaults(settings))
    rows = [*_codec_rows(model), *_condition_rows(model)]
    if not is_finetuning:
        rows.append(("--recipe", settings["recipe"]))
    rows += _model_rows(model)

    hidden = SHOWN_ELSEWHERE | {name for name in OPTIONS if flag_for(name) in dict(rows)}
    if not model.conditioners.from_data:
        hidden.add("label_dropout")
    if is_finetuning:
        hidden |= {name for name, option in OPTIONS.items() if option.inherited}
    return rows + _setting_rows({name: value for name, value in settings.items() if name not in hidden})


def _setting_rows(settings: Mapping[str, Any]) -> Rows:
    by_heading = defaultdict(list)
    for name, option in OPTIONS.items():
        value = settings.get(name)
        is_off_by_default = not value and value == option.default and name != "seed"
        if value is None or is_off_by_default:
            continue
        heading, _, _ = (option.title or "Run").partition(" (")
        flags = " ".join(as_flags(name, as_config_value(value)))
        by_heading[heading.lower()].append(flags[:MAX_SETTING_LENGTH])
    return [(heading, ", ".join(flags)) for heading, flags in by_heading.items()]


def _data_rows(data: TrainingData, format: Format) -> Rows:
    examples = data.modality.describe_examples(data.dataset, format)
    if isinstance(data.source, NoData):
        text = "none"
    elif data.source.example_count is None:
        text = f"{data.source.summary()}, a stream of {examples}"
    else:
        text = f"{data.source.example_count:,} {examples}"
    rows = [("data", text), *(("", note) for note in data.dataset.notes)]
    if len(format.shape) > 1 and not data.dataset.channel_axis:
        rows.append(("--channel-axis", _axes(format)))
    return rows


def _axes(format: Format) -> str:
    """How the axes of an array were understood."""
    channels, *size = format.shape
    noun = ARRAY_NOUNS.get(len(size), "an array")
    parts = "with no channels and one scale" if format.channel_axis == "none" else f"with {channels} channels"
    return f"{format.channel_axis}: each example is read as {noun} of {shape_text(size)}, {parts}"


def _held_out(held_out: Source | None, keeps_best: bool) -> str:
    if held_out is None:
        return "0 examples"
    if held_out.example_count is None:
        return "its own examples"
    if keeps_best:
        return f"{held_out.example_count:,} examples, which choose the weights to keep"
    return f"{held_out.example_count:,} examples"


def _codec_rows(model: BaseModel) -> Rows:
    codec = model.codec
    rows = modality_of(model).describe_codec(codec)
    if isinstance(codec, Autoencoder):
        return [*autoencoder_rows(codec), *rows]
    if isinstance(codec, TransformCodec):
        return [("--codec", f"{codec.summary()}, to {shape_text(codec.shape)}"), *rows]
    return rows


def _condition_rows(model: BaseModel) -> Rows:
    rows = []
    for name in model.conditioners.from_data:
        conditioner = model.conditioners[name]
        if name == LABEL:
            rows.append(("--labels", conditioner.summary()))
        elif name == UNNAMED:
            rows.append(("--condition", conditioner.summary()))
        elif name == TEXT and conditioner.pretrained:
            rows.append(("--text-encoder", conditioner.summary()))
        else:
            rows.append(("--condition", f"{name}: {conditioner.summary()}"))
    return rows


def _model_rows(model: BaseModel) -> Rows:
    denoiser = cast(Denoiser, model.denoiser)
    parts: dict[str, object] = {"schedule": model.schedule, "preconditioning": denoiser.preconditioning}
    if type(model.objective) is DenoisingLoss:
        parts |= {"density": model.objective.density, "weight": model.objective.weight}
    else:
        parts["objective"] = model.objective
    parts["coupling"] = model.coupling
    if not isinstance(model.prior, Isotropic):
        parts["prior"] = model.prior

    rows = [("--sigma-min/max", "{:.4g} to {:.4g}".format(*denoiser.sigma_range))]
    rows += [(flag_for(name), _summary_of(part)) for name, part in parts.items() if part is not None]
    rows.append(("--net", model_summary.network(model)))
    return rows


def _summary_of(part: object) -> str:
    return part.summary() if isinstance(part, Part) else name_and_options(part)


def _frozen_rows(model: BaseModel, is_finetuning: bool) -> Rows:
    total = sum(parameter.numel() for parameter in model.parameters())
    frozen = sum(parameter.numel() for parameter in model.parameters() if not parameter.requires_grad)
    if not frozen and not is_finetuning:
        return []
    return [("frozen", f"{frozen:,} parameters, which leaves {total - frozen:,} to train")]


def _machine(trainer: Trainer) -> str:
    parts = [str(trainer.device), f"--micro-batch {trainer.gradients.micro_batch}"]
    if trainer.gradients.checkpointed:
        parts.append("--activation-checkpointing")
    return ", ".join([*parts, f"processes {cluster.world_size()}"])
