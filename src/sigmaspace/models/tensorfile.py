"""The file format: safetensors, with one versioned JSON document in its metadata."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.files import atomic

VERSION = 1
KEY = "sigmaspace"


def write(path: Path, kind: str, content: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    # safetensors refuses tied and channels-last weights, so each gets a plain copy.
    plain = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    document = {"format": kind, "version": VERSION, "sha256": _checksum(plain), "content": content}
    with atomic(path) as file:
        file.write(safetensors.torch.save(plain, {KEY: json.dumps(document)}))


def read(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            document = json.loads((file.metadata() or {})[KEY])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (safetensors.SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a sigmaspace {kind}, or it was cut short. Give a run's folder, or its {kind}.safetensors."
        ) from error
    check_header(path, document, kind)
    if document["sha256"] != _checksum(tensors):
        raise InputError(f"{path} is damaged: its weights do not match their checksum. Copy it again.")
    return document["content"], tensors


def check_header(path: Path, document: Mapping[str, Any], kind: str) -> None:
    if document.get("format") != kind:
        raise InputError(f"{path} holds a {document.get('format')}, not a {kind}. Give the run's folder instead.")
    if document["version"] > VERSION:
        raise InputError(
            f"{path} has format version {document['version']}, and this release reads {VERSION}. Upgrade sigmaspace."
        )


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
