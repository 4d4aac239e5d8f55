"""A folder that stands in for a repository on the Hub."""

import shutil
from types import SimpleNamespace

import huggingface_hub
from checkpoints import OLD
from diffusers import configuration_utils
from diffusers.pipelines import pipeline_utils
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils import filter_repo_objects

REPOSITORY = "someone/model"


def serve(monkeypatch, folder, cache):
    """From here on, `REPOSITORY` is `folder`, and only the files that are asked for reach `cache`."""
    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]

    def download(repository, filename, subfolder=None, **_):
        name = f"{subfolder}/{filename}" if subfolder else filename
        if repository != REPOSITORY or name not in names:
            raise EntryNotFoundError(name)
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(folder / name, cache / name))

    def snapshot(repository, allow_patterns=None, ignore_patterns=None, **_):
        for name in filter_repo_objects(names, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns):
            download(repository, name)
        return str(cache)

    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in names])
    monkeypatch.setattr(pipeline_utils, "model_info", lambda *_, **__: listing)
    if not OLD:
        monkeypatch.setattr(pipeline_utils, "_resolve_revision", lambda *_, **__: None)
    for module in (huggingface_hub, pipeline_utils, configuration_utils):
        monkeypatch.setattr(module, "hf_hub_download", download)
    for module in (huggingface_hub, pipeline_utils):
        monkeypatch.setattr(module, "snapshot_download", snapshot)
