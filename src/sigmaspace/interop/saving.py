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
from sigmaspace.store import tensorfile

#: The config's key for the name of the tuned sampler's file.
TUNED_KEY = "_tuned_file"
#: The tuned sampler's file name if the config has no such key.
UNNAMED_FILE = "tuned.safetensors"
#: With `trust_remote_code`, diffusers runs this file if the module of the same name has not been imported.
LOADER_FILE = "sigmaspace.interop.scheduler.py"
LOADER = b"from sigmaspace.interop import DiffusersScheduler  # noqa: F401\n"
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")


def file_name(tuned: TunedSampler | None) -> str | None:
    """Return a file name unique to this tuning, so that the previous file stays valid until the config changes.

    The suffix is not .safetensors, which diffusers would take for network weights, and then download neither the file
    nor the config.
    """
    facts = tuned and json.dumps([tuned.purpose, tuned.report], sort_keys=True).encode()
    return f"tuned-{hashlib.sha256(facts).hexdigest()[:12]}.sampler" if facts else None


def write_companions(folder: Path, tuned: TunedSampler | None) -> None:
    """Write the loader and the tuned sampler, under names that no other file has."""
    if not (folder / LOADER_FILE).exists():
        with atomic(folder / LOADER_FILE) as file:
            file.write(LOADER)
    if tuned:
        tuned.save(folder / str(file_name(tuned)), overwrite=True)


def saved_sampler(config_file: Path) -> Path | None:
    """Return the path of a saved config's tuned sampler, if sigmaspace wrote both."""
    with suppress(OSError, ValueError, TypeError):
        if name := _named_by(dict(json.loads(config_file.read_bytes()))):
            tensorfile.describe(config_file.with_name(name), "sampler")
            return config_file.with_name(name)
    return None


def read_tuned(
    config: Mapping[str, Any], source: str | os.PathLike[str], subfolder: str | None, options: Mapping[str, Any]
) -> TunedSampler | None:
    """Load the tuned sampler that a config names, from the config's folder or from the Hub."""
    if not (name := _named_by(config)):
        return None
    path = Path(source)
    file = path.with_name(name) if path.is_file() else path / (subfolder or "") / name
    if not path.exists():
        hub = {key: options[key] for key in HUB_OPTIONS if key in options}
        with talking_to_the_hub(f"The Hugging Face Hub did not provide the tuned sampler of {source}."):
            try:
                file = Path(huggingface_hub.hf_hub_download(os.fspath(source), name, subfolder=subfolder, **hub))
            except EntryNotFoundError as error:
                if isinstance(error, LocalEntryNotFoundError) and TUNED_KEY in config:  # the Hub did not answer
                    raise
    if file.exists():
        return TunedSampler.load(file)
    if TUNED_KEY in config:
        raise InputError(
            f"The scheduler of {source} was saved with the tuned sampler {name}, which is missing. Copy that file into "
            "the scheduler's folder."
        )
    return None


def _named_by(config: Mapping[str, Any]) -> str | None:
    ours = config.get("_class_name") == "DiffusersScheduler"
    name = config.get(TUNED_KEY, UNNAMED_FILE if ours else None)
    return Path(str(name)).name if name else None
