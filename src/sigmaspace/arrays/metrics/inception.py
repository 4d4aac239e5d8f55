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


def load_inception(path: Path) -> tuple[nn.Module, bool]:
    """The network, from uint8 [B, 3, H, W] to a tuple of features [B, 2048], and whether its weights are FID's."""
    remedy = f"For FID, give {WEIGHTS}, which pytorch-fid publishes."
    if not path.is_file():
        raise InputError(f"{path} is not a file. {remedy}")
    try:
        library = require_extra("torch_fidelity", "torch-fidelity")
    except RuntimeError as error:
        raise InputError(
            f"torch-fidelity cannot import torchvision ({error}). Install the one that was built for your torch."
        ) from error
    is_standard = sha256_of(path) == SHA256
    try:
        # torch-fidelity would run any code in the file, so it is given a copy that holds only tensors.
        torch.save(dict(torch.load(path, "cpu", weights_only=True)), tensors := io.BytesIO())
        tensors.seek(0)
        with torch.random.fork_rng([]):
            return library.FeatureExtractorInceptionV3("inception", ["2048"], tensors), is_standard
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, TypeError, LookupError) as error:
        raise InputError(f"{path} does not hold plain weights for the Inception network of FID. {remedy}") from error
