"""Reading a diffusers checkpoint, trained on a discrete VP table, as a denoiser."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError
from sigmaspace.maths import grids, preconditioning, schedules, solvers
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.sampler import Sampler
from sigmaspace.models.model import Model
from sigmaspace.registry import register

VP_SCHEDULERS = (
    "DDPMScheduler",
    "DDPMParallelScheduler",
    "DDIMScheduler",
    "DDIMParallelScheduler",
    "PNDMScheduler",
    "EulerDiscreteScheduler",
    "EulerAncestralDiscreteScheduler",
    "HeunDiscreteScheduler",
    "DEISMultistepScheduler",
    "DPMSolverMultistepScheduler",
    "DPMSolverSinglestepScheduler",
    "UniPCMultistepScheduler",
)
PREDICTIONS = {"epsilon": preconditioning.Noise, "v_prediction": preconditioning.V, "sample": preconditioning.Clean}
# Cosine and zero-SNR tables climb into the thousands, where a noise estimate's error is multiplied by sigma.
HIGHEST_START = 160.0
WEIGHTS = "diffusion_pytorch_model.safetensors"


@register("diffusers")
class DiffusersUNet(nn.Module):
    """diffusers' UNet2DModel as F(x, c_noise), without the variances that some predict as well."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.unet = _diffusers().UNet2DModel.from_config(config)

    def forward(self, x: Tensor, c_noise: Tensor) -> Tensor:
        return self.unet(x, c_noise.float()).sample[:, : x.shape[1]]


def is_diffusers_folder(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("model_index.json", "scheduler_config.json", "scheduler"))


def import_diffusers(folder: Path, fetch: Callable[[str], object] | None = None) -> Model:
    """`fetch` downloads a file into the folder, given its relative path."""
    _refuse_other_parts(folder)
    network_file, config = _config(folder, "unet", "config.json")
    table, prediction = _process(_config(folder, "scheduler", "scheduler_config.json")[1])
    _refuse_other_networks(config)
    if fetch:
        fetch(network_file.with_name(WEIGHTS).relative_to(folder).as_posix())
    network = DiffusersUNet(config)
    network.unet.load_state_dict(_weights(network_file.parent))
    size, channels = network.unet.config.sample_size, network.unet.config.in_channels
    low, high = table.sigma_range
    start = min(high, HIGHEST_START)
    return Model(
        Denoiser(network, prediction(table, time_scale=1), (low, high)),
        Codec.pixels((channels, *((size, size) if isinstance(size, int) else size))),
        sigma_data=1.0,
        sampler=Sampler(solvers.UniPC(), grids.Budget(), schedules.EDM(), low, start, steps=20),
        paper_sampler=Sampler(solvers.DDPM(), grids.Uniform(table), table, low, high, len(table.betas), clamp=True),
        schedule=table,
    )


def _diffusers() -> Any:
    try:
        import diffusers
    except ImportError as error:
        raise InputError(
            "diffusers checkpoints need the diffusers extra. Run: pip install 'diffusers>=0.33'"
        ) from error
    return diffusers


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is not a JSON object: {error}.") from error


def _config(folder: Path, part: str, name: str) -> tuple[Path, dict[str, Any]]:
    """Older checkpoints keep every file at the top. Where there are both, diffusers takes the top one."""
    for file in (folder / name, folder / part / name):
        if file.exists():
            return file, _read_json(file)
    raise InputError(f"{folder} has no {part}/{name}. Only pipelines of a UNet2DModel and a scheduler can be read.")


def _refuse_other_parts(folder: Path) -> None:
    index = _read_json(file) if (file := folder / "model_index.json").exists() else {}
    parts = {name for name, entry in index.items() if isinstance(entry, list) and any(entry)}
    if others := sorted(parts - {"unet", "scheduler"}):
        raise InputError(
            f"This {index.get('_class_name')} also needs its {', '.join(others)}. "
            "Only pipelines of a UNet2DModel and a scheduler can be read."
        )


def _refuse_other_networks(config: dict[str, Any]) -> None:
    faults = {
        f"is a {config.get('_class_name')}": config.get("_class_name") != "UNet2DModel",
        "takes class labels": config.get("num_class_embeds") or config.get("class_embed_type"),
        "does not take fractional timesteps": config.get("time_embedding_type", "positional") != "positional",
        "has no sample_size": not config.get("sample_size"),
        "has outputs that do not match its inputs": config.get("out_channels", 3) / config.get("in_channels", 3)
        not in (1, 2),
    }
    if fault := next((fault for fault, holds in faults.items() if holds), None):
        raise InputError(f"The checkpoint's network {fault}. Only an unconditional UNet2DModel can be read.")


def _process(config: dict[str, Any]) -> tuple[schedules.Table, type[preconditioning.OnSchedule]]:
    name = config.get("_class_name")
    if name not in VP_SCHEDULERS:
        raise InputError(f"Checkpoints for {name} cannot be read. These can: {', '.join(VP_SCHEDULERS)}.")
    # Each class has its own defaults for missing keys, so it is asked for its own table.
    try:
        scheduler = getattr(_diffusers(), name).from_config(config)
    except NotImplementedError as error:
        raise InputError(f"diffusers cannot build the checkpoint's scheduler: {error}") from error
    kind = scheduler.config.prediction_type.removeprefix("original_")
    if kind not in PREDICTIONS or config.get("use_flow_sigmas") or config.get("timestep_type") == "continuous":
        raise InputError(
            f"This {name}, with prediction type '{kind}', is not on a discrete VP table, and cannot be read."
        )
    signal = scheduler.alphas_cumprod.double()
    if scheduler.betas[-1] >= 1:
        if kind == "epsilon":
            raise InputError(
                "The checkpoint predicts noise on a table that ends at zero SNR, where noise says nothing about "
                "the data. Set rescale_betas_zero_snr to false if it was trained without it."
            )
        signal = signal[:-1]  # the last level is infinite
    betas = 1 - signal / torch.cat([signal.new_ones(1), signal[:-1]])
    return schedules.Table(betas.tolist()), PREDICTIONS[kind]


def _weights(folder: Path) -> dict[str, Tensor]:
    """Through `from_pretrained`, which renames old tensors, but lets missing ones pass."""
    if not (folder / WEIGHTS).exists():
        raise InputError(f"{folder} has no {WEIGHTS}. Pickled .bin weights are not opened: convert them first.")
    try:
        unet, report = _diffusers().UNet2DModel.from_pretrained(
            folder, use_safetensors=True, low_cpu_mem_usage=False, output_loading_info=True
        )
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{folder / WEIGHTS} is damaged, or does not fit its config.json: {error}") from error
    if missing := report["missing_keys"]:
        raise InputError(f"{folder / WEIGHTS} lacks {len(missing)} tensors, such as {sorted(missing)[0]}.")
    return unet.state_dict()
