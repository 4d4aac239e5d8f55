"""Reading a diffusers checkpoint as a model."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from sigmaspace.api.model import Model
from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.schedules import VE
from sigmaspace.networks.diffusers_unet import DiffusersUNet
from sigmaspace.published.conventions import Convention, convention, refusing, stock_settings
from sigmaspace.recipes.sampler import Starts

STEM = "diffusion_pytorch_model"
#: Single files, and the indexes of sharded ones, with full precision first.
WEIGHTS = [
    name
    for variant in ("", ".fp16", ".bf16")
    for name in (f"{STEM}{variant}.safetensors", f"{STEM}.safetensors.index{variant}.json")
]
#: The names that attention's tensors have in older checkpoints.
OLD_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
LONGEST_SIDE = 4096
#: The first noise level of one step, for 32x32 images from -1 to 1. Each further step adds as much.
START_FOR_A_STEP = 4.0
Fetch = Callable[..., object]


def is_diffusers_folder(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("model_index.json", "scheduler_config.json", "scheduler"))


def import_diffusers(folder: Path, fetch: Fetch | None = None) -> Model:
    """`fetch` downloads files into the folder, given their relative paths."""
    index = _read_json(file) if (file := folder / "model_index.json").exists() else {}
    _refuse_other_parts(index)
    network_file, config = _config(folder, "unet", "config.json")
    scheduler = stock_settings(_config(folder, "scheduler", "scheduler_config.json")[1])
    meaning = convention(scheduler)
    is_ve = isinstance(meaning.schedule, VE)
    origin = {"pipeline": index.get("_class_name"), "scheduler": scheduler}
    # A network without memory shows that the config works, and which tensors it needs.
    with refusing(f"{network_file} does not describe a network that runs"):
        _refuse_other_networks(config, is_ve)
        codec = Codec.pixels(_shape(config))
        with torch.device("meta"):
            outline = DiffusersUNet(codec.shape, config=config)
            outline(torch.zeros(1, *codec.shape), torch.ones(1))
    part = network_file.parent

    def fetch_beside(*names: str) -> None:
        if fetch:
            fetch(*((part / name).relative_to(folder).as_posix() for name in names))

    weights = _weights(part, _weight_files(part, fetch_beside), outline.unet.state_dict())
    network = DiffusersUNet(codec.shape, config=config, origin=origin)
    network.unet.load_state_dict(weights)
    return Model(
        Denoiser(network, meaning.preconditioning, meaning.schedule.sigma_range),
        replace(codec, mean=(0.0,), scale=(255.0,)) if is_ve else codec,
        sigma_data=meaning.sigma_data,
        sampler=replace(meaning.sampler, starts=_starts(codec.shape, meaning)),
        paper_sampler=meaning.paper_sampler,
        schedule=meaning.schedule,
    )


def _starts(shape: tuple[int, ...], meaning: Convention) -> Starts:
    """One to three steps begin lower, since an epsilon prediction's error is multiplied by sigma.

    Larger images have a larger spread along their first principal component. VE networks see half the contrast.
    """
    unit = START_FOR_A_STEP * (math.prod(shape[1:]) / 32**2) ** 0.25 / (2 if isinstance(meaning.schedule, VE) else 1)
    low = meaning.sampler.sigma_min
    return [(steps, max(round(steps * unit, 2), low), low) for steps in (1, 2, 3)]


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file} is not a JSON object: {error}.") from error


def _config(folder: Path, part: str, name: str) -> tuple[Path, dict[str, Any]]:
    """Older checkpoints keep every file at the top. Where there are both, diffusers takes the top one."""
    found = [(file, _read_json(file)) for file in (folder / name, folder / part / name) if file.is_file()]
    if not found:
        raise InputError(f"{folder} has no {part}/{name}. Only pipelines of a UNet2DModel and a scheduler can be read.")
    file, config = max(found, key=lambda entry: "_class_name" in entry[1])
    config.pop("_name_or_path", None)  # a path on the machine that saved it, which must not reach a model file
    return file, config


def _refuse_other_parts(index: dict[str, Any]) -> None:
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


def _shape(config: dict[str, Any]) -> tuple[int, ...]:
    """No tensor shows the size of the images, so it has a limit of its own."""
    size = config["sample_size"]
    sides = size if isinstance(size, list) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, int) and 0 < side <= LONGEST_SIDE for side in sides):
        raise InputError(f"The checkpoint's sample_size must be one or two sides of 1 to {LONGEST_SIDE}, not {size}.")
    return (config.get("in_channels", 3), *sides)


def _weight_files(folder: Path, fetch: Fetch) -> list[Path]:
    for name in WEIGHTS:
        fetch(name)
        if not (file := folder / name).is_file():
            continue
        if file.suffix == ".safetensors":
            return [file]
        with refusing(f"{file} has no weight_map that names its shards"):
            shards = sorted({Path(shard).name for shard in _read_json(file)["weight_map"].values()})
        fetch(*shards)
        return [folder / shard for shard in shards]
    raise InputError(
        f"{folder} has no {WEIGHTS[0]}, whole or in shards, and no fp16 or bf16 variant of it. "
        "Pickled .bin weights are not opened: convert them first."
    )


def _weights(folder: Path, files: list[Path], needed: dict[str, Tensor]) -> dict[str, Tensor]:
    """The needed tensors, once each is known to be there, and of the shape that the config asks for."""
    weights: dict[str, Tensor] = {}
    for file in files:
        try:
            tensors = safetensors.torch.load_file(file)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{file} is missing or damaged. Copy it again. ({error})") from error
        weights |= {".".join(OLD_NAMES.get(word, word) for word in name.split(".")): tensors[name] for name in tensors}
    if missing := needed.keys() - weights.keys():
        raise InputError(f"The network in {folder} lacks {len(missing)} tensors, such as {min(missing)}.")
    for name, tensor in needed.items():
        if weights[name].shape != tensor.shape:
            raise InputError(
                f"The weights in {folder} do not fit its config.json: "
                f"{name} has shape {tuple(weights[name].shape)}, not {tuple(tensor.shape)}."
            )
    return {name: weights[name] for name in needed}
