"""Writing a model as a pipeline of diffusers' own classes, so that it loads with no code of ours."""

import inspect
from collections.abc import Iterator
from typing import Any

import safetensors.torch
import torch

from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError, require_extra
from sigmaspace.files import RUN_FILE, Ledger
from sigmaspace.files.outputs import Output
from sigmaspace.maths import preconditioning, schedules
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.networks.diffusers_unet import DiffusersUNet
from sigmaspace.published.conventions import (
    PREDICTIONS,
    DiffusersVE,
    convention,
    keeps_latent_unscaled,
    refusing,
    stock,
)
from sigmaspace.published.diffusers_checkpoint import WEIGHTS

#: Files that would be loaded in place of the exported ones.
SHADOWING = ("scheduler_config.json", f"unet/{WEIGHTS[1]}")


def write_pipeline(denoiser: Denoiser, codec: Codec, output: Output) -> None:
    """The denoiser is a copy, and may lose its outputs of variance."""
    folder = output.path
    if (folder / RUN_FILE).exists():
        raise InputError(f"{folder} is a run, which a pipeline in it would hide. Choose another place with --out.")
    with refusing("diffusers cannot make a pipeline of this model"):
        pipe = _pipeline(denoiser, codec)
    # The weights go first, so an export that is killed while it writes them has changed nothing.
    files = {
        f"unet/{WEIGHTS[0]}": safetensors.torch.save(pipe.unet.state_dict(), {"format": "pt"}),
        "unet/config.json": pipe.unet.to_json_string().encode(),
        "scheduler/scheduler_config.json": pipe.scheduler.to_json_string().encode(),
        "model_index.json": pipe.to_json_string().encode(),
    }
    ledger, names = Ledger(folder), [*files, *SHADOWING]
    output.refuse_protected([folder, *(folder / name for name in names)])
    ledger.refuse_foreign(names)
    output.refuse_existing([folder])
    with output.owned():
        for name, content in files.items():
            ledger.put(name, content)


def _pipeline(denoiser: Denoiser, codec: Codec) -> Any:
    network, is_ve = denoiser.network, isinstance(denoiser.preconditioning, DiffusersVE)
    if not isinstance(network, DiffusersUNet):
        raise InputError(
            "Only diffusers' own U-Net fits its folders. Train with --net diffusers --paper, or export a .pt2."
        )
    if ({*codec.mean}, {*codec.scale}) != (({0}, {255}) if is_ve else ({127.5}, {127.5})):
        raise InputError("diffusers takes pixels from -1 to 1, and this model does not. Train it with --paper.")
    origin = network.origin or {}
    for settings in _schedulers(denoiser, origin.get("scheduler")):
        if name := _pipeline_name(scheduler := stock(settings), origin.get("pipeline"), codec):
            pipe = getattr(require_extra("diffusers", "diffusers"), name)(network.unet, scheduler)
            ancestral = type(pipe.scheduler).__name__.startswith("DDPM")
            if not (ancestral and str(scheduler.config.variance_type).startswith("learned")):
                _drop_variances(network.unet, codec.shape[0])
            return pipe
    raise InputError(
        "diffusers has a pipeline only for the edm recipe on square images, for tables such as iddpm, and for flows "
        "that it trained. Export a .pt2."
    )


def _schedulers(denoiser: Denoiser, original: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """The settings of schedulers that read the network rightly: the checkpoint's own, then a plain one."""
    kind, (low, high) = denoiser.preconditioning, denoiser.sigma_range
    if getattr(kind, "angle", False):
        return  # the cosine scheduler needs torchsde
    kept: dict[str, Any] = {}
    if original and type(convention(original).preconditioning) is type(kind):
        yield original
        kept = {**stock(original).config, "_class_name": "DDPMScheduler", "rescale_betas_zero_snr": False}
    if isinstance(kind, preconditioning.EDM):
        prediction = "v_prediction" if getattr(kind, "negated", False) else "epsilon"
        ends = {"sigma_min": low, "sigma_max": high, "sigma_data": kind.sigma_data}
        yield {"_class_name": "EDMEulerScheduler", "prediction_type": prediction, **ends}
    elif isinstance(kind, DiffusersVE):
        yield {"_class_name": "ScoreSdeVeScheduler", "sigma_min": low, "sigma_max": high}
    elif type(kind) is preconditioning.Flow and kind.schedule == schedules.Flow() and (kind.time_scale or 0) > 1:
        yield {"_class_name": "FlowMatchEulerDiscreteScheduler", "num_train_timesteps": round(kind.time_scale or 0)}
    for prediction, cls in PREDICTIONS.items():
        if isinstance(kind, cls) and isinstance(kind.schedule, schedules.Table):
            betas = list(kind.schedule.betas)
            table = {"num_train_timesteps": len(betas), "trained_betas": betas, "prediction_type": prediction}
            if kind.time_scale == 1:
                plain = {"_class_name": "DDPMScheduler", "clip_sample": not kept}
                yield plain | {key: value for key, value in kept.items() if value is not None} | table
            elif kind.time_scale is None and cls is preconditioning.V:
                yield {"_class_name": "EulerDiscreteScheduler", "timestep_type": "continuous", **table}


def _pipeline_name(scheduler: Any, original: str | None, codec: Codec) -> str | None:
    """A pipeline that runs this scheduler rightly, if there is one."""
    if not hasattr(scheduler, "step"):
        return "ScoreSdeVePipeline"
    tabled = hasattr(scheduler, "betas") and scheduler.config.get("timestep_type") != "continuous"
    if original in ("DDIMPipeline", "PNDMPipeline") and tabled:
        return original  # these make a scheduler of their own from its settings
    step = inspect.signature(scheduler.step).parameters
    if "generator" not in step or "mask" in step or scheduler.config.get("use_dynamic_shifting"):
        return None
    if keeps_latent_unscaled(scheduler):
        return "ConsistencyModelPipeline" if codec.shape[1] == codec.shape[2] else None
    return "DDPMPipeline"


def _drop_variances(unet: Any, channels: int) -> None:
    """Only DDPM's scheduler takes them, and only if it is told which kind they are."""
    for name, parameter in list(unet.conv_out.named_parameters()):
        setattr(unet.conv_out, name, torch.nn.Parameter(parameter[:channels].clone()))
    unet.register_to_config(out_channels=channels)
