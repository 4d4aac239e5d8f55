"""Opening a model, wherever it is."""

import os
from pathlib import Path
from typing import Unpack

from torch import nn

from sigmaspace.api.model import Model
from sigmaspace.devices import CPU, channels_last, find_device, seeded
from sigmaspace.errors import InputError
from sigmaspace.files import RUN_FILE, cache_folder
from sigmaspace.hub.pushing import MANIFEST
from sigmaspace.hub.samplers import mirror_samplers
from sigmaspace.model.description import build_model
from sigmaspace.model.encoders import find_encoders, relocate_encoders
from sigmaspace.networks.allowance import OVERHEAD, Allowance
from sigmaspace.options.common import LoadOptions
from sigmaspace.options.declaration import accepts
from sigmaspace.pretrained.hub.ids import HubId
from sigmaspace.pretrained.hub.snapshots import Repository, cache_of
from sigmaspace.published.diffusers_checkpoint import import_diffusers, is_diffusers_folder
from sigmaspace.registry import load_plugins
from sigmaspace.store import migrations, tensorfile
from sigmaspace.store.posthoc_ema import averaged
from sigmaspace.store.run_record import MODEL_FILE as MODEL_FILE
from sigmaspace.store.run_record import SAMPLERS, RunRecord, read_record, sources_behind


@accepts(LoadOptions)
def load(
    source: str | os.PathLike[str],
    *,
    network: nn.Module | None = None,
    revision: str | None = None,
    token: str | None = None,
    **options: Unpack[LoadOptions],
) -> Model:
    """Open a model, ready to sample. No code in its files is run.

    Args:
        source: a run, a model file, a diffusers folder, or a Hub id such as "google/ddpm-cifar10-32".
        network: for a model that was saved with an unregistered network, a module to load the weights into.
        revision: for a Hub id, a branch, tag or commit. It may also follow the id, as in "user/name@v2".
        token: an access token, for a model or an encoder in a private repository. The default is HF_TOKEN, or that
            of `hf auth login`.
    """
    plugins = load_plugins(options.get("plugin"))
    target, ema = find_device(options.get("device")), options.get("ema")
    source = os.fspath(source) + (f"@{revision}" if revision else "")
    path = Path(source)
    home = path if path.exists() else cache_folder() / "hub" / source.replace("/", "--")
    samplers = (home if home.is_file() else home / MODEL_FILE).with_suffix(".samplers")
    # Building a network draws its first weights, which must not move the user's random state.
    with seeded(0, CPU):
        model = _open(path, network) if path.exists() else _from_hub(source, token, network, samplers)
    folder = home.parent if home.is_file() else home
    for encoder in model.pretrained:
        encoder.token = token
    find_encoders(model, read_record(folder), beside=folder)
    relocate_encoders(model, options)
    if ema is not None:
        model.load_state_dict(model.state_dict() | averaged(path, ema))
        model.ema = ema
    model.samplers = samplers
    model.file = home.resolve() if home.is_file() else None
    model.sources = [*sources_behind(home), *_downloads(source), *(plugin.absolute() for plugin in plugins)]
    if network is None:
        channels_last(model)
        model._thaw()
    return model.to(target).eval()


def _downloads(source: str) -> list[Path]:
    hub_id = None if Path(source).exists() else HubId.parse(source)
    return [cache_of(hub_id.repository)] if hub_id else []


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
    if record := RunRecord.find(path.parent):
        with tensorfile.interpreting(path):
            description = migrations.model_beside_run(description, record.model, record.version)
    # With room for tables and buffers that are not saved.
    elements = 2 * sum(tensor.numel() + OVERHEAD for tensor in weights.values()) + 2**24
    refusal = f"{path} is damaged: it describes a network far larger than its weights. Copy it again."
    with tensorfile.interpreting(path), Allowance(elements, refusal):
        model = build_model(Model, description, network)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"The network does not fit the weights in {path}. {error}") from error
    return model


def _from_hub(source: str, token: str | None, network: nn.Module | None, samplers: Path) -> Model:
    """Any tuned samplers that were pushed with the model are put in `samplers`."""
    hub_id = HubId.parse(source)
    if hub_id is None or _is_meant_as_a_path(hub_id):
        raise InputError(f"{source} does not exist. Give a run, a model file, a diffusers folder or a Hub id.")
    failure = f"{source} is not a path here, and the Hugging Face Hub did not provide it."
    snapshot = Repository(hub_id.repository, failure, token).at(hub_id.revision)
    folder = snapshot.folder
    # The settings come first, so that a model that cannot be used is refused before its weights are fetched.
    snapshot.fetch("model_index.json", "*config.json", "*/*config.json", RUN_FILE, MANIFEST)
    if is_diffusers_folder(folder) and not (folder / MANIFEST).exists():
        try:
            return import_diffusers(folder, snapshot.fetch) if network is None else _open(folder, network)
        except InputError as error:  # after an outage, the cache may have only some of the files
            raise snapshot.outage or error from error.__cause__
    if any((folder / marker).exists() for marker in (MANIFEST, RUN_FILE)):
        snapshot.fetch(MODEL_FILE, f"{SAMPLERS}/*.safetensors")
        if (folder / MODEL_FILE).exists():
            mirror_samplers(folder / SAMPLERS, samplers)
            return _open(folder / MODEL_FILE, network)
    raise snapshot.outage or InputError(
        f"{source} on the Hugging Face Hub holds no sigmaspace model or diffusers pipeline. Check the name."
    )


def _is_meant_as_a_path(hub_id: HubId) -> bool:
    """A model is a whole repository that has an owner. So a mistyped path is seldom sent to the Hub."""
    name = Path(hub_id.repository)
    return bool(hub_id.folder) or name.suffix == ".safetensors" or name.parent.exists()
