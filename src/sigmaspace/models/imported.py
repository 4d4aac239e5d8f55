"""Reading a diffusers checkpoint as a model."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError, require_extra
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.schedules import VE
from sigmaspace.models.conventions import convention
from sigmaspace.models.model import Model
from sigmaspace.networks.diffusers_unet import DiffusersUNet

WEIGHTS = "diffusion_pytorch_model.safetensors"


def is_diffusers_folder(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("model_index.json", "scheduler_config.json", "scheduler"))


def import_diffusers(folder: Path, fetch: Callable[[str], object] | None = None) -> Model:
    """`fetch` downloads a file into the folder, given its relative path."""
    _refuse_other_parts(folder)
    network_file, config = _config(folder, "unet", "config.json")
    scheduler = _config(folder, "scheduler", "scheduler_config.json")[1]
    meaning = convention(scheduler | ({"_class_name": scheduler["source"]} if "source" in scheduler else {}))
    is_ve = isinstance(meaning.schedule, VE)
    _refuse_other_networks(config, is_ve)
    if fetch:
        fetch(network_file.with_name(WEIGHTS).relative_to(folder).as_posix())
    size = config["sample_size"]
    codec = Codec.pixels((config.get("in_channels", 3), *((size, size) if isinstance(size, int) else size)))
    network = DiffusersUNet(codec.shape, config=config)
    network.unet.load_state_dict(_weights(network_file.parent))
    return Model(
        Denoiser(network, meaning.preconditioning, meaning.schedule.sigma_range),
        replace(codec, mean=(0.0,), scale=(255.0,)) if is_ve else codec,
        sigma_data=meaning.sigma_data,
        sampler=meaning.sampler,
        paper_sampler=meaning.paper_sampler,
        schedule=meaning.schedule,
    )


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


def _refuse_other_networks(config: dict[str, Any], is_ve: bool) -> None:
    embedding = config.get("time_embedding_type", "positional")
    faults = {
        f"is a {config.get('_class_name')}": config.get("_class_name") != "UNet2DModel",
        "takes class labels": config.get("num_class_embeds") or config.get("class_embed_type"),
        "does not take fractional timesteps": embedding == "learned",
        "divides its output by its timestep, as only a VE network may": embedding == "fourier" and not is_ve,
        "has no sample_size": not config.get("sample_size"),
        "has outputs that do not match its inputs": config.get("out_channels", 3) / config.get("in_channels", 3)
        not in (1, 2),
    }
    if fault := next((fault for fault, holds in faults.items() if holds), None):
        raise InputError(f"The checkpoint's network {fault}. Only an unconditional UNet2DModel can be read.")


def _weights(folder: Path) -> dict[str, Tensor]:
    """Through `from_pretrained`, which renames old tensors, but lets missing ones pass."""
    if not (folder / WEIGHTS).exists():
        raise InputError(f"{folder} has no {WEIGHTS}. Pickled .bin weights are not opened: convert them first.")
    try:
        unet, report = require_extra("diffusers", "diffusers").UNet2DModel.from_pretrained(
            folder, use_safetensors=True, low_cpu_mem_usage=False, output_loading_info=True
        )
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{folder / WEIGHTS} is damaged, or does not fit its config.json: {error}") from error
    if missing := report["missing_keys"]:
        raise InputError(f"{folder / WEIGHTS} lacks {len(missing)} tensors, such as {sorted(missing)[0]}.")
    return unet.state_dict()
