"""The file format: safetensors, with one versioned JSON document in its metadata."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.files import atomic

VERSION = 3
KEY = "sigmaspace"
#: The bytes that follow the eight-byte header length in a sigmaspace file.
SIGNATURE = b'{"__metadata__":{"sigmaspace":'
#: What reading JSON of the wrong form may raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class Damaged(InputError):
    """A file that is corrupt or truncated."""


def write(path: Path, kind: str, content: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    # safetensors refuses tied and channels-last weights, so each gets a plain copy.
    plain = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    document = {"format": kind, "version": VERSION, "sha256": _checksum(content, plain), "content": content}
    with atomic(path) as file:
        file.write(safetensors.torch.save(plain, {KEY: json.dumps(document)}))


def read(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    document = _document(path, kind)
    # Loaded tensors would otherwise stay mapped to the file, and unaligned.
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    if document.get("sha256") != _checksum(document.get("content"), tensors):
        raise Damaged(f"{path} is damaged: it does not match its checksum. Copy it again.")
    return document["content"], tensors


def describe(path: Path, kind: str) -> dict[str, Any]:
    """Read only the JSON content, without verifying the checksum."""
    return _document(path, kind)["content"]


def part(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors named 'prefix:NAME', keyed by NAME."""
    return {name.partition(":")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}:")}


def is_ours(path: Path) -> bool:
    """Return whether a file is empty or begins as a sigmaspace file does, even if the rest is damaged."""
    with path.open("rb") as file:
        start = file.read(8 + len(SIGNATURE))
    return start[8:] == SIGNATURE or not start


@contextmanager
def interpreting(path: Path) -> Iterator[None]:
    """Wrap code that trusts a file's content, so that malformed content is reported as a damaged file."""
    try:
        yield
    except InputError:
        raise
    except MALFORMED as error:
        raise Damaged(f"{path} is damaged: what it describes cannot be built ({error!r}). Copy it again.") from error


def _document(path: Path, kind: str) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            document = json.loads((file.metadata() or {})[KEY])
        check_header(path, {name: document[name] for name in ("format", "version", "content")}, kind)
    except InputError:
        raise
    except (safetensors.SafetensorError, *MALFORMED) as error:
        raise Damaged(f"{path} is not a sigmaspace {kind}, or it was cut short. Give the {kind}'s own file.") from error
    return document


def check_header(path: Path, document: Mapping[str, Any], kind: str) -> None:
    if document.get("format") != kind:
        raise InputError(f"{path} holds a {document.get('format')}, not a {kind}. Give a {kind}.")
    if document["version"] > VERSION:
        raise InputError(
            f"{path} has format version {document['version']}, and this release reads {VERSION}. Upgrade sigmaspace."
        )


def _checksum(content: Any, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
