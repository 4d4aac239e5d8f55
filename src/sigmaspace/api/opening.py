"""Opening a model, wherever it is."""

from pathlib import Path
from typing import TypeVar

from torch import nn

from sigmaspace.api.encoders import relocate_encoders
from sigmaspace.devices import CPU, channels_last, find_device, seeded
from sigmaspace.errors import InputError
from sigmaspace.files import RUN_FILE, cache_folder
from sigmaspace.hub.branches import MANIFEST
from sigmaspace.hub.samplers import mirror_samplers
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import build_model
from sigmaspace.model.encoders import locate_encoders
from sigmaspace.networks.allowance import OVERHEAD, Allowance
from sigmaspace.options.common import LoadOptions
from sigmaspace.pretrained.hub.ids import HubId
from sigmaspace.pretrained.hub.snapshots import Repository, Snapshot, cache_of
from sigmaspace.published.checkpoint import is_diffusers_folder
from sigmaspace.published.families import read_published
from sigmaspace.registry import load_plugins
from sigmaspace.store import migrations, tensorfile
from sigmaspace.store.document import interpreting
from sigmaspace.store.posthoc_ema import averaged
from sigmaspace.store.run_record import MODEL_FILE, SAMPLERS, RunRecord, sources_behind

Model = TypeVar("Model", bound=BaseModel)

#: How many values a model may hold in tables and buffers that are not saved.
UNSAVED_ELEMENTS = 2**24


def open_model(
    cls: type[Model], source: str, network: nn.Module | None, token: str | None, options: LoadOptions
) -> Model:
    """What `load` returns, as a model of this class."""
    plugins = load_plugins(options.get("plugin"))
    device = find_device(options.get("device"))

    with seeded(0, CPU):  # building a network draws its first weights, which must not move the user's random state
        model = _open(cls, source, token, network)
    model.sources += [plugin.absolute() for plugin in plugins]
    _attach_encoders(model, _home_of(source), token, options)

    ema = options.get("ema")
    if ema is not None:
        model.load_state_dict(model.state_dict() | averaged(Path(source), ema))
        model.ema = ema
    if network is None:
        channels_last(model)
        model._thaw()
    return model.to(device).eval()


def _home_of(source: str) -> Path:
    """The folder of a model's record and tuned samplers. A model on the Hub has one in the cache."""
    path = Path(source)
    if path.is_file():
        return path.parent
    if path.exists():
        return path
    return cache_folder() / "hub" / source.replace("/", "--")


def _attach_encoders(model: BaseModel, home: Path, token: str | None, options: LoadOptions) -> None:
    """Tell the model where its pretrained encoders are: as the options say, or else as its run recorded."""
    for encoder in model.pretrained:
        encoder.token = token
    record = RunRecord.find(home)
    places = record.encoders if record else {}
    locate_encoders(model, places, beside=home)
    relocate_encoders(model, options)


def _open(cls: type[Model], source: str, token: str | None, network: nn.Module | None) -> Model:
    if Path(source).exists():
        return _open_local(cls, Path(source), network)
    return _open_from_hub(cls, source, token, network)


def _open_local(cls: type[Model], path: Path, network: nn.Module | None) -> Model:
    if path.is_dir():
        model = _open_folder(cls, path, network)
        model.samplers_folder = path / SAMPLERS
    else:
        model = _open_file(cls, path, network)
        model.samplers_folder = path.with_suffix(".samplers")
        model.file = path.resolve()
    model.sources = sources_behind(path)
    return model


def _open_folder(cls: type[Model], folder: Path, network: nn.Module | None) -> Model:
    if is_diffusers_folder(folder):
        _refuse_network(network)
        return cls(**read_published(folder))
    if (folder / MODEL_FILE).exists():
        return _open_file(cls, folder / MODEL_FILE, network)
    if (folder / RUN_FILE).exists():
        raise InputError(f"{folder} has not saved a model yet: it has no {MODEL_FILE}.")
    raise InputError(f"{folder} is not a run or a diffusers folder: it has no {MODEL_FILE}.")


def _refuse_network(network: nn.Module | None) -> None:
    if network is not None:
        raise InputError("A diffusers checkpoint brings its own network. Remove `network`.")


def _open_file(cls: type[Model], path: Path, network: nn.Module | None) -> Model:
    description, weights = tensorfile.read(path, "model")
    record = RunRecord.find(path.parent)
    max_elements = 2 * sum(tensor.numel() + OVERHEAD for tensor in weights.values()) + UNSAVED_ELEMENTS
    too_large = f"{path} is damaged: it describes a network far larger than its weights. Copy it again."
    with interpreting(path), Allowance(max_elements, too_large):
        if record:
            description = migrations.model_beside_run(description, record.model, record.version)
        model = build_model(cls, description, network)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"The network does not fit the weights in {path}. {error}") from error
    return model


def _open_from_hub(cls: type[Model], source: str, token: str | None, network: nn.Module | None) -> Model:
    hub_id = HubId.parse(source)
    if hub_id is None or _is_meant_as_a_path(hub_id):
        raise InputError(f"{source} does not exist. Give a run, a model file, a diffusers folder or a Hub id.")
    failure = f"{source} is not a path here, and the Hugging Face Hub did not provide it."
    snapshot = Repository(hub_id.repository, failure, token).at(hub_id.revision)
    home = _home_of(source)

    # The settings come first, so that a model that cannot be used is refused before its weights are fetched.
    snapshot.fetch("model_index.json", "*config.json", "*/*config.json", RUN_FILE, MANIFEST)
    if is_diffusers_folder(snapshot.folder) and not (snapshot.folder / MANIFEST).exists():
        model = _fetch_pipeline(cls, snapshot, network)
    else:
        model_file = _fetch_model_file(snapshot, source)
        mirror_samplers(snapshot.folder / SAMPLERS, home / SAMPLERS)
        model = _open_file(cls, model_file, network)
    model.samplers_folder = home / SAMPLERS
    model.sources = [*sources_behind(home), cache_of(hub_id.repository)]
    return model


def _fetch_pipeline(cls: type[Model], snapshot: Snapshot, network: nn.Module | None) -> Model:
    try:
        _refuse_network(network)
        return cls(**read_published(snapshot.folder, snapshot.fetch))
    except InputError as error:  # after an outage, the cache may have only some of the files
        raise snapshot.outage or error from error.__cause__


def _fetch_model_file(snapshot: Snapshot, source: str) -> Path:
    """Fetch a model that was pushed, or a run that was uploaded, with its tuned samplers."""
    if any((snapshot.folder / marker).exists() for marker in (MANIFEST, RUN_FILE)):
        snapshot.fetch(MODEL_FILE, f"{SAMPLERS}/*.safetensors")
        if (snapshot.folder / MODEL_FILE).exists():
            return snapshot.folder / MODEL_FILE
    raise snapshot.outage or InputError(
        f"{source} on the Hugging Face Hub holds no sigmaspace model or diffusers pipeline. Check the name."
    )


def _is_meant_as_a_path(hub_id: HubId) -> bool:
    """A model is a whole repository that has an owner. So a mistyped path is seldom sent to the Hub."""
    name = Path(hub_id.repository)
    return bool(hub_id.folder) or name.suffix == ".safetensors" or name.parent.exists()
