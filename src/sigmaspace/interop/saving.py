"""Saving and loading a scheduler's folder, in a layout that diffusers downloads completely from the Hub."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from sigmaspace.errors import InputError
from sigmaspace.files import atomic
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.pretrained.hub.errors import talking_to_the_hub
from sigmaspace.store import migrations, tensorfile

#: The config's key for the name of the tuned sampler's file.
TUNED_KEY = "_tuned_file"
#: A migrated config has this key if it cannot tell whether there is such a file.
OPTIONAL_KEY = "_tuned_file_is_optional"
#: With `trust_remote_code`, diffusers runs this file if the module of the same name has not been imported.
LOADER_FILE = "sigmaspace.interop.scheduler.py"
LOADER = b"from sigmaspace.interop import DiffusersScheduler  # noqa: F401\n"
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")


def tuned_file_name(tuned: TunedSampler | None) -> str | None:
    """Return a file name unique to this tuning, so that the previous file stays valid until the config changes.

    The suffix is not .safetensors, which diffusers would take for network weights, and then download neither the file
    nor the config.
    """
    if tuned is None:
        return None
    facts = json.dumps([tuned.purpose, tuned.report], sort_keys=True).encode()
    return f"tuned-{hashlib.sha256(facts).hexdigest()[:12]}.sampler"


def write_companions(folder: Path, tuned: TunedSampler | None) -> None:
    """Write the loader and the tuned sampler, under names that no other file has."""
    if not (folder / LOADER_FILE).exists():
        with atomic(folder / LOADER_FILE) as file:
            file.write(LOADER)
    if tuned:
        tuned.save(folder / str(tuned_file_name(tuned)), overwrite=True)


def saved_sampler(config_file: Path) -> Path | None:
    """Return the path of a saved config's tuned sampler, if sigmaspace wrote both."""
    with suppress(OSError, ValueError, TypeError):
        config = dict(json.loads(config_file.read_bytes()))
        name = _tuned_file_in(migrations.scheduler_config(config))
        if name:
            tensorfile.describe(config_file.with_name(name), "sampler")
            return config_file.with_name(name)
    return None


def read_tuned(
    config: Mapping[str, Any], source: str | os.PathLike[str], subfolder: str | None, options: Mapping[str, Any]
) -> TunedSampler | None:
    """Load the tuned sampler that a config names, from the config's folder or from the Hub."""
    name = _tuned_file_in(config)
    if name is None:
        return None
    is_required = not config.get(OPTIONAL_KEY)
    path = Path(source)
    file: Path | None
    if path.is_file():
        file = path.with_name(name)
    elif path.exists():
        file = path / (subfolder or "") / name
    else:
        file = _download(os.fspath(source), subfolder, name, options, is_required)

    if file and file.exists():
        return TunedSampler.load(file)
    if is_required:
        raise InputError(
            f"The scheduler of {source} was saved with the tuned sampler {name}, which is missing. Copy that file into "
            "the scheduler's folder."
        )
    return None


def _download(
    repository: str, subfolder: str | None, name: str, options: Mapping[str, Any], is_required: bool
) -> Path | None:
    """Return None if the repository has no such file."""
    hub_options = {key: options[key] for key in HUB_OPTIONS if key in options}
    with talking_to_the_hub(f"The Hugging Face Hub did not provide the tuned sampler of {repository}."):
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name, subfolder=subfolder, **hub_options))
        except EntryNotFoundError as error:
            is_outage = isinstance(error, LocalEntryNotFoundError)
            if is_outage and is_required:
                raise
            return None


def _tuned_file_in(config: Mapping[str, Any]) -> str | None:
    """Return the name that a config gives its tuned sampler, without any folder."""
    name = config.get(TUNED_KEY)
    if not name:
        return None
    return Path(str(name)).name
