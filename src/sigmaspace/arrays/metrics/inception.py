"""The Inception network of FID, as torch-fidelity reproduces it from the TensorFlow graph."""

import io
import pickle
from pathlib import Path

import torch
from torch import nn

from sigmaspace.errors import InputError, require_extra
from sigmaspace.files import sha256_of

#: pytorch-fid and torch-fidelity publish this one file under different names.
WEIGHTS = "pt_inception-2015-12-05-6726825d.pth"
SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"
ENDINGS = (".pth", ".pt", ".pkl", ".pb")
REMEDY = f"For FID, give {WEIGHTS}, which pytorch-fid publishes."


def is_published(path: Path) -> bool:
    """Whether a file holds the very weights that FID is defined by."""
    return sha256_of(path) == SHA256


def load_inception(path: Path) -> nn.Module:
    """The network, from uint8 [B, 3, H, W] to a tuple of one tensor of features [B, 2048]."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. {REMEDY}")
    try:
        fidelity = require_extra("torch_fidelity", "torch-fidelity")
    except RuntimeError as error:
        raise InputError(
            f"torch-fidelity cannot import torchvision ({error}). Install the one that was built for your torch."
        ) from error
    try:
        weights = _only_tensors(path)
        with torch.random.fork_rng([]):
            return fidelity.FeatureExtractorInceptionV3("inception", ["2048"], weights)
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, TypeError, LookupError) as error:
        raise InputError(f"{path} does not hold plain weights for the Inception network of FID. {REMEDY}") from error


def _only_tensors(path: Path) -> io.BytesIO:
    """A copy of a file of weights that holds no code, since torch-fidelity would run any that it found."""
    copy = io.BytesIO()
    torch.save(dict(torch.load(path, "cpu", weights_only=True)), copy)
    copy.seek(0)
    return copy
