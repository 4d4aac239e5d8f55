"""The features that samples and data are compared in."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.arrays.metrics import inception
from sigmaspace.arrays.pictures import channels_last, is_picture, stretched, to_image
from sigmaspace.data.codec import Codec
from sigmaspace.devices import cuda_kernels
from sigmaspace.errors import InputError, notify, require_extra
from sigmaspace.pretrained.encoder import TransformersModel
from sigmaspace.pretrained.files import Layout
from sigmaspace.pretrained.reference import Reference
from sigmaspace.registry import load_function

DINO, VALUES = "facebook/dinov2-small", "values"
PUBLISHED_DINO, FD_DINO = "facebook/dinov2-large", "fd-dinov2"
#: ImageNet's, which DINOv2 was trained with.
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
#: Images of up to 64 pixels a side are enlarged only to half of the usual size, which is four times quicker.
SIDE, SMALL_IMAGE = 224, 64
BATCH = 32

#: Examples [B, ...] in the data's own units and layout -> features [B, d].
Extract = Callable[[Tensor], Tensor]


class Extractor(NamedTuple):
    name: str
    extract: Extract
    #: The published name of the Frechet distance in exactly these features, if it has one.
    measure: str = ""

    def __call__(self, examples: Tensor, after_batch: Callable[[], object] = lambda: None) -> Tensor:
        parts: list[Tensor] = []
        for batch in examples.split(BATCH):
            parts.append(part := torch.as_tensor(self.extract(batch)).cpu())
            rows = part.ndim == 2 and part.shape == (len(batch), max(parts[0].shape[1], 1))
            if not rows or part.is_complex() or not part.float().isfinite().all():
                raise InputError(
                    f"{self.name} must give a row of real, finite features for each example, "
                    f"not {part.dtype} of shape {list(part.shape)}."
                )
            after_batch()
        return torch.cat(parts)

    def of_array(self, examples: np.ndarray, after_batch: Callable[[], object]) -> Tensor:
        return self(torch.from_numpy(examples.astype(examples.dtype.newbyteorder("="))), after_batch)


class ImageEncoder(TransformersModel):
    title = "extractor"
    option = "features"
    layout = Layout(part="image_encoder", stem="model")

    def _loaded(self, folder: Path) -> nn.Module:
        transformers = require_extra("transformers", "metrics")
        network, missing = self._from_folder(transformers, transformers.AutoModel, folder)
        self.require_whole(missing)
        return network.float()


def extractor(choice: str | os.PathLike[str] | Extract | None, codec: Codec, device: torch.device) -> Extractor:
    """A function, `FILE.py:FUNCTION`, "values", "fd-dinov2", Inception's weights, or a DINOv2 model's id or folder.

    Only pictures default to DINOv2.
    """
    if callable(choice):
        return Extractor(getattr(choice, "__name__", type(choice).__name__), choice)
    choice = os.fspath(choice or (DINO if is_picture(codec) and codec.bounds else VALUES))
    if choice == VALUES:
        return Extractor("the standardised values", lambda examples: 2 * codec.encode(examples).flatten(1))
    if not (function := load_function(choice)):
        return _pretrained(choice, codec, device)

    def extract(examples: Tensor) -> Tensor:
        try:
            return torch.as_tensor(function(examples))
        except Exception as error:
            raise InputError(f"{choice} failed with {type(error).__name__}: {error}") from error

    return Extractor(choice, extract)


def _pretrained(name: str, codec: Codec, device: torch.device) -> Extractor:
    if not is_picture(codec):
        raise InputError(f"Examples of shape {codec.data_shape} are not pictures. Use values, or FILE.py:FUNCTION.")
    if name.lower() == FD_DINO:
        return _published_dino(codec, device)
    if name.lower() == "fid" or name.endswith(inception.ENDINGS):
        return _inception(Path(name), codec, device)
    return _dino(name, codec, device)


def _inception(path: Path, codec: Codec, device: torch.device) -> Extractor:
    network, is_standard = inception.load_inception(path)
    network.to(device)

    def extract(examples: Tensor) -> Tensor:
        with cuda_kernels(device, tf32=False):
            return network(_rgb(examples, codec).to(device))[0]

    if is_standard:
        return Extractor("Inception-v3 (2015-12-05)", extract, "FID")
    notify(f"{path} is not {inception.WEIGHTS}, going by its hash. So the Frechet distance in its features is not FID.")
    return Extractor(f"Inception-v3 with the weights {path.name}", extract)


def _published_dino(codec: Codec, device: torch.device) -> Extractor:
    """As in Stein et al. 2023 (arXiv 2306.04675): Pillow's bicubic resizing of 8-bit images, and the class token."""
    network = _dino_network(PUBLISHED_DINO, SIDE, device)
    embeddings = network.embeddings
    embeddings.position_embeddings.data = _positions(embeddings.position_embeddings, SIDE // network.config.patch_size)

    def extract(examples: Tensor) -> Tensor:
        with cuda_kernels(device, tf32=False):
            return _class_token(network, _rgb(examples, codec, SIDE).to(device) / 255)

    return Extractor(f"{PUBLISHED_DINO} at {SIDE} pixels", extract, "FD-DINOv2")


def _positions(embeddings: Tensor, side: int) -> Tensor:
    """Position embeddings [1, 1 + n^2, d] -> [1, 1 + side^2, d], resized as DINOv2's own code does it.

    That scales by (side + 0.1) / n, where transformers scales by side / n and so gives other features.
    """
    n = math.isqrt(embeddings.shape[1] - 1)
    grid = embeddings[:, 1:].mT.unflatten(2, (n, n))
    resized = functional.interpolate(grid, scale_factor=(side + 0.1) / n, mode="bicubic")
    return torch.cat([embeddings[:, :1], resized.flatten(2).mT], dim=1)


def _dino(name: str, codec: Codec, device: torch.device) -> Extractor:
    side = SIDE if max(codec.shape[1:]) > SMALL_IMAGE else SIDE // 2
    network = _dino_network(name, side, device)
    if name.partition("@")[0] == PUBLISHED_DINO:
        notify(f"This resizes images in sigmaspace's own way. For the published measure, pass --features {FD_DINO}.")

    def extract(examples: Tensor) -> Tensor:
        pixels = _rgb(examples, codec) / 255
        # MPS has no antialiased resizing before torch 2.8.
        pixels = functional.interpolate(pixels, (side, side), mode="bicubic", antialias=True)
        with cuda_kernels(device, tf32=False):
            return _class_token(network, pixels.clamp(0, 1).to(device))

    return Extractor(f"{name} at {side} pixels", extract)


def _dino_network(name: str, side: int, device: torch.device) -> Any:
    require_extra("transformers", "metrics")  # before anything is downloaded
    encoder = ImageEncoder(Reference(name), device)
    try:
        with encoder.opening("gives no features of a picture"), torch.no_grad():
            _class_token(encoder.network, torch.zeros(1, 3, side, side, device=device))
    except InputError as error:
        raise InputError(f"{error} To compare without a network, pass --features values.") from error
    return encoder.network


def _class_token(network: Any, pixels: Tensor) -> Tensor:
    """Pixels [B, 3, H, W] from 0 to 1 -> features [B, d]."""
    mean, std = (pixels.new_tensor(values)[:, None, None] for values in (MEAN, STD))
    return network(pixel_values=(pixels - mean) / std).pooler_output.flatten(1)


def _rgb(examples: Tensor, codec: Codec, side: int | None = None) -> Tensor:
    """uint8 [B, 3, H, W], or [B, 3, side, side]. Grey is repeated, and alpha is dropped."""
    images = [to_image(pixels).convert("RGB") for pixels in stretched(channels_last(examples, codec), codec)]
    resized = [image.resize((side, side), Image.Resampling.BICUBIC) if side else image for image in images]
    return torch.from_numpy(np.stack(list(map(np.asarray, resized)))).movedim(-1, 1)
