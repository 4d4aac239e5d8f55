"""The files of a diffusers pipeline: its index, and each component's config and weights."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.published.schedulers import refusing

INDEX_FILE = "model_index.json"
SCHEDULER_FILE = "scheduler_config.json"
WEIGHTS_STEM = "diffusion_pytorch_model"
WEIGHTS_FILE = f"{WEIGHTS_STEM}.safetensors"
SHARD_INDEX_FILE = f"{WEIGHTS_FILE}.index.json"
#: In order of preference.
VARIANTS = ("", ".fp16", ".bf16")
#: Older checkpoints have other names for the tensors of attention.
RENAMED_TENSORS = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}

#: Downloads files into a checkpoint's folder, given their relative paths.
Fetch = Callable[..., object]


def is_diffusers_folder(folder: Path) -> bool:
    return any((folder / name).exists() for name in (INDEX_FILE, SCHEDULER_FILE, "scheduler"))


class ComponentConfig(NamedTuple):
    file: Path
    settings: dict[str, Any]


@dataclass(frozen=True)
class PipelineFolder:
    """A saved pipeline. Its configs are in `path` already, and with `fetch` its weights are downloaded on demand."""

    path: Path
    fetch: Fetch | None = None

    @property
    def pipeline_name(self) -> str | None:
        return self._index.get("_class_name")

    @property
    def components(self) -> set[str]:
        """The components that the index lists, such as "unet". An absent one is listed as [null, null]."""
        return {name for name, entry in self._index.items() if isinstance(entry, list) and any(entry)}

    def config(self, component: str, file_name: str = "config.json") -> ComponentConfig:
        """Older checkpoints keep every file at the top. Where there are both, diffusers takes the top one."""
        files = [self.path / file_name, self.path / component / file_name]
        found = [ComponentConfig(file, _read_json(file)) for file in files if file.is_file()]
        if not found:
            raise InputError(
                f"{self.path} has no {component}/{file_name}. "
                "Only pipelines of a UNet2DModel and a scheduler can be read."
            )
        config = max(found, key=lambda config: "_class_name" in config.settings)
        config.settings.pop("_name_or_path", None)  # a path on its author's machine, which must not reach a model file
        return config

    def weights(self, folder: Path, needed: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Read the tensors in a component's folder that have the names and the shapes of the `needed` ones."""
        weights: dict[str, Tensor] = {}
        for file in self._weight_files(folder):
            weights |= _read_tensors(file)
        missing = needed.keys() - weights.keys()
        if missing:
            raise InputError(f"The network in {folder} lacks {len(missing)} tensors, such as {min(missing)}.")
        for name, tensor in needed.items():
            if weights[name].shape != tensor.shape:
                raise InputError(
                    f"The weights in {folder} do not fit its config.json: "
                    f"{name} has shape {tuple(weights[name].shape)}, not {tuple(tensor.shape)}."
                )
        return {name: weights[name] for name in needed}

    @cached_property
    def _index(self) -> dict[str, Any]:
        file = self.path / INDEX_FILE
        if not file.exists():
            return {}
        return _read_json(file)

    def _weight_files(self, folder: Path) -> list[Path]:
        for variant in VARIANTS:
            whole = folder / f"{WEIGHTS_STEM}{variant}.safetensors"
            self._download(whole)
            if whole.is_file():
                return [whole]
            shard_index = folder / f"{WEIGHTS_FILE}.index{variant}.json"
            self._download(shard_index)
            if shard_index.is_file():
                shards = _shards_in(shard_index)
                self._download(*shards)
                return shards
        raise InputError(
            f"{folder} has no {WEIGHTS_FILE}, whole or in shards, and no fp16 or bf16 variant of it. "
            "Pickled .bin weights are not opened: convert them first."
        )

    def _download(self, *files: Path) -> None:
        if self.fetch:
            self.fetch(*(file.relative_to(self.path).as_posix() for file in files))


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file} is not a JSON object: {error}.") from error


def _shards_in(shard_index: Path) -> list[Path]:
    with refusing(f"{shard_index} has no weight_map that names its shards"):
        names = {Path(shard).name for shard in _read_json(shard_index)["weight_map"].values()}
    return [shard_index.parent / name for name in sorted(names)]


def _read_tensors(file: Path) -> dict[str, Tensor]:
    try:
        tensors = safetensors.torch.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{file} is missing or damaged. Copy it again. ({error})") from error
    return {_current_name(name): tensor for name, tensor in tensors.items()}


def _current_name(name: str) -> str:
    return ".".join(RENAMED_TENSORS.get(word, word) for word in name.split("."))
