"""Opening a model, wherever it is."""

import json
import os
import re
from pathlib import Path
from typing import Any, Unpack

from torch import nn

from sigmaspace.core import tensorfile
from sigmaspace.core.description import build_model
from sigmaspace.devices import CPU, channels_last, find_device, seeded
from sigmaspace.errors import InputError
from sigmaspace.files import RUN_FILE, cache_folder, paths_among
from sigmaspace.maths.ema import constants
from sigmaspace.models.imported import import_diffusers, is_diffusers_folder
from sigmaspace.models.model import Model
from sigmaspace.models.posthoc_ema import averaged
from sigmaspace.networks.allowance import OVERHEAD, Allowance
from sigmaspace.options.common import LoadOptions
from sigmaspace.options.declaration import accepts
from sigmaspace.registry import load_plugins

MODEL_FILE = "model.safetensors"


@accepts(LoadOptions)
def load(source: str | os.PathLike[str], *, network: nn.Module | None = None, **options: Unpack[LoadOptions]) -> Model:
    """Open a model, ready to sample. No code in its files is run.

    Args:
        source: a run, a model file, a diffusers folder, or a Hub id such as "google/ddpm-cifar10-32".
        network: for a model that was saved with an unregistered network, a module to load the weights into.
    """
    load_plugins(options.get("plugin"))
    target, ema = find_device(options.get("device")), options.get("ema")
    # Building a network draws its first weights, which must not move the user's random state.
    with seeded(0, CPU):
        model = _open(Path(source), network) if Path(source).exists() else _from_hub(os.fspath(source), network)
    path = Path(source)
    if ema is not None:
        model.load_state_dict({name: model.get_buffer(name) for name in constants(model)} | averaged(path, ema))
        model.ema = ema
    home = path if path.exists() else cache_folder() / "hub" / os.fspath(source).replace("/", "--")
    model.samplers = (home if home.is_file() else home / MODEL_FILE).with_suffix(".samplers")
    model.training_data = training_data(home.parent if home.is_file() else home)
    if network is None:
        channels_last(model)
        model.requires_grad_(False)
    return model.to(target).eval()


def training_data(run: Path) -> list[Path]:
    """The files and folders that a run's record names, both where they were and where they would have moved with it."""
    record = _record(run)
    moved = [run.resolve() / path for path in paths_among(*record.get("relative_sources", ()))]
    return [*paths_among(*record.get("sources", {}).values()), *moved]


def _record(run: Path) -> dict[str, Any]:
    """Empty if there is none that can be read, since a model is worth opening without it."""
    try:
        content = json.loads((run / RUN_FILE).read_bytes())["content"]
        parts = {part: dict(content[part]) for part in ("sources", "settings", "model")}
        return parts | {"relative_sources": list(content.get("relative_sources", ()))}
    except (OSError, *tensorfile.MALFORMED):
        return {}


def _open(path: Path, network: nn.Module | None) -> Model:
    if path.is_dir():
        if is_diffusers_folder(path):
            if network is not None:
                raise InputError("A diffusers checkpoint brings its own network. Remove `network`.")
            return import_diffusers(path)
        if not (path / MODEL_FILE).exists():
            cause = "has not saved a model yet" if (path / RUN_FILE).exists() else "is not a run or a diffusers folder"
            raise InputError(f"{path} {cause}: it has no {MODEL_FILE}.")
        path = path / MODEL_FILE
    description, weights = tensorfile.read(path, "model")
    # With room for tables and buffers that are not saved.
    elements = 2 * sum(tensor.numel() + OVERHEAD for tensor in weights.values()) + 2**24
    refusal = f"{path} is damaged: it describes a network far larger than its weights. Copy it again."
    with tensorfile.interpreting(path), Allowance(elements, refusal):
        model = build_model(Model, description, network)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"The network does not fit the weights in {path}. {error}") from error
    if "has_null_condition" not in description and (record := _record(path.parent)).get("model") == description:
        # Format version 1 has this only in the run's record.
        model.has_null_condition = record["settings"].get("label_dropout") != 0
    return model


def _from_hub(name: str, network: nn.Module | None) -> Model:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or name.endswith(".safetensors") or Path(name).parent.exists():
        raise InputError(f"{name} does not exist. Give a run, a model file, a diffusers folder or a Hub id.")
    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Path:
        try:
            return Path(snapshot_download(name, allow_patterns=list(patterns)))
        except (OSError, ValueError) as error:
            raise InputError(
                f"{name} is not a path here, and the Hugging Face Hub did not provide it ({type(error).__name__}). "
                "Check the name and the connection."
            ) from error

    # The settings come first, so that a model that cannot be used is refused before its weights are fetched.
    folder = fetch("model_index.json", "*config.json", RUN_FILE)
    if is_diffusers_folder(folder) and network is None:
        return import_diffusers(folder, fetch)
    return _open(fetch(MODEL_FILE) if (folder / RUN_FILE).exists() else folder, network)
