"""Writing a model as a pipeline of diffusers' own classes, so that it loads with no code of ours."""

import inspect
from collections.abc import Iterator
from typing import Any

import safetensors.torch
from torch import nn

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError, require_extra
from sigmaspace.files import RUN_FILE, Ledger
from sigmaspace.files.outputs import Output
from sigmaspace.maths import preconditioning, schedules
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.networks.diffusers_unet import DiffusersUNet
from sigmaspace.published.checkpoint import INDEX_FILE, SCHEDULER_FILE, SHARD_INDEX_FILE, WEIGHTS_FILE
from sigmaspace.published.conventions import VP_PREDICTIONS, convention_of
from sigmaspace.published.preconditionings import DiffusersEDM, DiffusersVE
from sigmaspace.published.schedulers import (
    SchedulerSettings,
    StockScheduler,
    build_scheduler,
    keeps_latent_unscaled,
    refusing,
)

#: Files that diffusers would load in place of the exported ones.
SHADOWING_FILES = (SCHEDULER_FILE, f"unet/{SHARD_INDEX_FILE}")


def write_pipeline(denoiser: Denoiser, codec: BaseCodec, output: Output) -> None:
    """The denoiser must be a copy, since its network may lose its outputs of variance."""
    folder = output.path
    if (folder / RUN_FILE).exists():
        raise InputError(f"{folder} is a run, which a pipeline in it would hide. Choose another place with --out.")
    with refusing("diffusers cannot make a pipeline of this model"):
        pipe = _build_pipeline(denoiser, codec)
    # The weights go first, so an export that is killed while it writes them has changed nothing.
    files = {
        f"unet/{WEIGHTS_FILE}": safetensors.torch.save(pipe.unet.state_dict(), {"format": "pt"}),
        "unet/config.json": pipe.unet.to_json_string().encode(),
        f"scheduler/{SCHEDULER_FILE}": pipe.scheduler.to_json_string().encode(),
        INDEX_FILE: pipe.to_json_string().encode(),
    }

    names = [*files, *SHADOWING_FILES]
    ledger = Ledger(folder)
    output.refuse_protected([folder, *(folder / name for name in names)])
    ledger.refuse_foreign(names)
    output.refuse_existing([folder])
    with output.owned():
        for name, content in files.items():
            ledger.put(name, content)


def _build_pipeline(denoiser: Denoiser, codec: BaseCodec) -> Any:
    network = denoiser.network
    if not isinstance(network, DiffusersUNet):
        raise InputError(
            "Only diffusers' own U-Net fits its folders. Train with --net diffusers --paper, or export a .pt2."
        )
    _require_standard_pixels(codec, denoiser.preconditioning)

    origin = network.origin or {}
    for settings in _candidate_schedulers(denoiser, origin.get("scheduler")):
        scheduler = build_scheduler(settings)
        name = _pipeline_for(scheduler, origin.get("pipeline"), codec)
        if name is None:
            continue
        pipe = getattr(require_extra("diffusers", "diffusers"), name)(network.unet, scheduler)
        # Only DDPM's scheduler takes variances, and only if it is told which kind they are.
        is_ddpm = type(pipe.scheduler).__name__.startswith("DDPM")
        if not (is_ddpm and str(scheduler.config.variance_type).startswith("learned")):
            _drop_variances(network.unet, channels=codec.shape[0])
        return pipe
    raise InputError(
        "diffusers has a pipeline only for the edm recipe on square images, for tables such as iddpm, and for flows "
        "that it trained. Export a .pt2."
    )


def _require_standard_pixels(codec: BaseCodec, kind: Preconditioning) -> None:
    if not isinstance(codec, Codec):
        is_standard = False
    elif isinstance(kind, DiffusersVE):  # from 0 to 1
        is_standard = set(codec.mean) == {0} and set(codec.scale) == {255}
    else:
        is_standard = set(codec.mean) == set(codec.scale) == {127.5}
    if not is_standard:
        raise InputError("diffusers takes pixels from -1 to 1, and this model does not. Train it with --paper.")


def _candidate_schedulers(denoiser: Denoiser, original: SchedulerSettings | None) -> Iterator[SchedulerSettings]:
    """Yield the settings of schedulers that read the network rightly: its checkpoint's own, and then a plain one."""
    kind = denoiser.preconditioning
    if isinstance(kind, DiffusersEDM) and kind.angle:
        return  # the cosine scheduler needs torchsde
    if original and type(convention_of(original).preconditioning) is type(kind):
        yield original
    else:
        original = None
    plain = _plain_scheduler(denoiser, original)
    if plain:
        yield plain


def _plain_scheduler(denoiser: Denoiser, original: SchedulerSettings | None) -> SchedulerSettings | None:
    kind = denoiser.preconditioning
    sigma_min, sigma_max = denoiser.sigma_range
    if isinstance(kind, preconditioning.EDM):
        is_negated = isinstance(kind, DiffusersEDM) and kind.negated
        prediction = "v_prediction" if is_negated else "epsilon"
        return {
            "_class_name": "EDMEulerScheduler",
            "prediction_type": prediction,
            "sigma_min": sigma_min,
            "sigma_max": sigma_max,
            "sigma_data": kind.sigma_data,
        }
    if isinstance(kind, DiffusersVE):
        return {"_class_name": "ScoreSdeVeScheduler", "sigma_min": sigma_min, "sigma_max": sigma_max}
    if type(kind) is preconditioning.Flow and kind.schedule == schedules.Flow():
        timesteps = kind.time_scale or 0
        if timesteps > 1:
            return {"_class_name": "FlowMatchEulerDiscreteScheduler", "num_train_timesteps": round(timesteps)}
    return _scheduler_of_betas(kind, original)


def _scheduler_of_betas(kind: Preconditioning, original: SchedulerSettings | None) -> SchedulerSettings | None:
    for prediction, cls in VP_PREDICTIONS.items():
        if not (isinstance(kind, cls) and isinstance(kind.schedule, schedules.Table)):
            continue
        betas = list(kind.schedule.betas)
        table = {"num_train_timesteps": len(betas), "trained_betas": betas, "prediction_type": prediction}
        if kind.time_scale == 1:
            return _ddpm_settings(original) | table
        if kind.time_scale is None and cls is preconditioning.V:
            return {"_class_name": "EulerDiscreteScheduler", "timestep_type": "continuous", **table}
    return None


def _ddpm_settings(original: SchedulerSettings | None) -> dict[str, Any]:
    """Return the settings of a DDPM scheduler, with all that it can keep of the checkpoint's own."""
    if original is None:
        return {"_class_name": "DDPMScheduler", "clip_sample": True}
    kept = {key: value for key, value in build_scheduler(original).config.items() if value is not None}
    return {"clip_sample": False, **kept, "_class_name": "DDPMScheduler", "rescale_betas_zero_snr": False}


def _pipeline_for(scheduler: StockScheduler, original: str | None, codec: BaseCodec) -> str | None:
    """Return the name of a pipeline that runs this scheduler rightly, if there is one."""
    if not hasattr(scheduler, "step"):
        return "ScoreSdeVePipeline"
    has_table = hasattr(scheduler, "betas") and scheduler.config.get("timestep_type") != "continuous"
    if original in ("DDIMPipeline", "PNDMPipeline") and has_table:
        return original  # these make a scheduler of their own from its settings
    step_arguments = inspect.signature(scheduler.step).parameters
    if "generator" not in step_arguments or "mask" in step_arguments or scheduler.config.get("use_dynamic_shifting"):
        return None
    if not keeps_latent_unscaled(scheduler):
        return "DDPMPipeline"
    if codec.shape[1] == codec.shape[2]:
        return "ConsistencyModelPipeline"  # which makes only square images
    return None


def _drop_variances(unet: Any, channels: int) -> None:
    for name, parameter in list(unet.conv_out.named_parameters()):
        setattr(unet.conv_out, name, nn.Parameter(parameter[:channels].clone()))
    unet.register_to_config(out_channels=channels)
