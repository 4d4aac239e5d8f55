"""The one reader and writer of models, checkpoints, snapshots, tuned samplers and cached results.

Each is a safetensors file with one JSON document in its metadata. A checksum covers the document and the tensors.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from sigmaspace.files import atomic
from sigmaspace.store import migrations
from sigmaspace.store.document import MALFORMED, Damaged, content_of, require_readable, wrap
from sigmaspace.store.migrations import Json

METADATA_KEY = "sigmaspace"
#: A safetensors file begins with the length of its header, in this many bytes.
LENGTH_BYTES = 8
#: How the header of one of our files begins.
SIGNATURE = b'{"__metadata__":{"sigmaspace":'


def write(path: Path, kind: str, content: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write a file atomically. `kind` is what a reader must ask for, such as "model"."""
    # safetensors refuses tied and channels-last weights, so each gets a plain copy.
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    document = wrap(kind, content) | {"sha256": _checksum(content, copies)}
    with atomic(path) as file:
        file.write(safetensors.torch.save(copies, {METADATA_KEY: json.dumps(document)}))


def read(path: Path, kind: str) -> tuple[Json, dict[str, Tensor]]:
    """Return the content and the tensors of a file of any format version, in today's form."""
    document = _read_document(path, kind)
    # Loaded tensors would otherwise stay mapped to the file, and unaligned.
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    if document.get("sha256") != _checksum(document["content"], tensors):
        raise Damaged(f"{path} is damaged: it does not match its checksum. Copy it again.")
    renamed = {migrations.tensor_name(kind, name, document["version"]): tensor for name, tensor in tensors.items()}
    return content_of(path, document), renamed


def describe(path: Path, kind: str) -> Json:
    """Return only the content, without reading the tensors or verifying the checksum."""
    return content_of(path, _read_document(path, kind))


def part(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors named 'prefix:NAME', keyed by NAME."""
    start = f"{prefix}:"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def is_ours(path: Path) -> bool:
    """Return whether a file is empty or begins as a sigmaspace file does, even if the rest is damaged."""
    with path.open("rb") as file:
        start = file.read(LENGTH_BYTES + len(SIGNATURE))
    return start[LENGTH_BYTES:] == SIGNATURE or not start


def _read_document(path: Path, kind: str) -> Json:
    refusal = f"{path} is not a sigmaspace {kind}, or it was cut short. Give the {kind}'s own file."
    try:
        with safetensors.safe_open(path, "pt") as file:
            document = json.loads(file.metadata()[METADATA_KEY])
        is_complete = document.keys() >= {"format", "version", "content"} and isinstance(document["version"], int)
    except (safetensors.SafetensorError, *MALFORMED) as error:
        raise Damaged(refusal) from error
    if not is_complete:
        raise Damaged(refusal)
    require_readable(path, document, kind)
    return document


def _checksum(content: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
