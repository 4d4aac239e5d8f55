"""The features of pictures: those of DINOv2, or of FID's Inception network."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.arrays.metrics import inception
from sigmaspace.arrays.pictures import channels_last, stretched, to_image
from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.format import Format
from sigmaspace.devices import cuda_kernels
from sigmaspace.errors import InputError, notify, require_extra
from sigmaspace.modality.extractors import VALUES, FeatureChoice, general_extractor
from sigmaspace.pretrained.encoder import TransformersModel
from sigmaspace.pretrained.files import EncoderLayout
from sigmaspace.pretrained.reference import Reference
from sigmaspace.scoring.features import Extractor

DINO = "facebook/dinov2-small"
#: The name that asks for the published measure, and the network that it uses.
FD_DINO = "fd-dinov2"
PUBLISHED_DINO = "facebook/dinov2-large"
#: DINOv2 was trained with ImageNet's mean and standard deviation, at this size.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
SIDE = 224
#: Images with no longer a side are enlarged only to half of `SIDE`, which is four times quicker.
SMALL_SIDE = 64


class ImageEncoder(TransformersModel):
    title = "extractor"
    option = "features"
    layout = EncoderLayout(part="image_encoder", stem="model")

    def _loaded(self, folder: Path) -> nn.Module:
        transformers = require_extra("transformers", "metrics")
        network, missing = self._from_folder(transformers, transformers.AutoModel, folder)
        self.require_whole(missing)
        return network.float()


def extractor(choice: FeatureChoice, codec: BaseCodec, device: torch.device) -> Extractor:
    """Beside the general choices, pictures take "fd-dinov2", Inception's weights, or a DINOv2 model's id or folder.

    The default is a small DINOv2 for pictures of integers, and otherwise the values.
    """
    format = codec.format
    if not choice:
        choice = DINO if format.bounds else VALUES
    general = general_extractor(choice, codec)
    if general is not None:
        return general
    name = str(choice)
    if name.lower() == FD_DINO:
        return _published_dino(format, device)
    if name.lower() == "fid" or name.endswith(inception.ENDINGS):
        return _inception(Path(name), format, device)
    return _dino(name, format, device)


def _inception(path: Path, format: Format, device: torch.device) -> Extractor:
    network = inception.load_inception(path).to(device)

    def extract(examples: Tensor) -> Tensor:
        with cuda_kernels(device, tf32=False):
            (features,) = network(_rgb(examples, format).to(device))
        return features

    if inception.is_published(path):
        return Extractor("Inception-v3 (2015-12-05)", extract, "FID")
    notify(f"{path} is not {inception.WEIGHTS}, going by its hash. So the Frechet distance in its features is not FID.")
    return Extractor(f"Inception-v3 with the weights {path.name}", extract)


def _published_dino(format: Format, device: torch.device) -> Extractor:
    """As in Stein et al. 2023 (arXiv 2306.04675): Pillow's bicubic resizing of 8-bit images, and the class token."""
    network = _load_dino(PUBLISHED_DINO, SIDE, device)
    positions = network.embeddings.position_embeddings
    positions.data = _resized_positions(positions, SIDE // network.config.patch_size)

    def extract(examples: Tensor) -> Tensor:
        with cuda_kernels(device, tf32=False):
            return _class_token(network, _rgb(examples, format, SIDE).to(device) / 255)

    return Extractor(f"{PUBLISHED_DINO} at {SIDE} pixels", extract, "FD-DINOv2")


def _resized_positions(embeddings: Tensor, side: int) -> Tensor:
    """Position embeddings [1, 1 + n^2, d] -> [1, 1 + side^2, d], resized as DINOv2's own code does it.

    That scales by (side + 0.1) / n, where transformers scales by side / n and so gives other features.
    """
    n = math.isqrt(embeddings.shape[1] - 1)
    grid = embeddings[:, 1:].mT.unflatten(2, (n, n))
    resized = functional.interpolate(grid, scale_factor=(side + 0.1) / n, mode="bicubic")
    return torch.cat([embeddings[:, :1], resized.flatten(2).mT], dim=1)


def _dino(name: str, format: Format, device: torch.device) -> Extractor:
    side = SIDE if max(format.shape[1:]) > SMALL_SIDE else SIDE // 2
    network = _load_dino(name, side, device)
    repository, _, _ = name.partition("@")
    if repository == PUBLISHED_DINO:
        notify(f"This resizes images in sigmaspace's own way. For the published measure, pass --features {FD_DINO}.")

    def extract(examples: Tensor) -> Tensor:
        pixels = _rgb(examples, format) / 255
        # This is on the CPU, since MPS has no antialiased resizing before torch 2.8.
        pixels = functional.interpolate(pixels, (side, side), mode="bicubic", antialias=True)
        with cuda_kernels(device, tf32=False):
            return _class_token(network, pixels.clamp(0, 1).to(device))

    return Extractor(f"{name} at {side} pixels", extract)


def _load_dino(name: str, side: int, device: torch.device) -> Any:
    """A network of transformers, which has been tried on a blank picture of this side."""
    require_extra("transformers", "metrics")  # before anything is downloaded
    encoder = ImageEncoder(Reference(name), device)
    try:
        with encoder.opening("gives no features of a picture"), torch.no_grad():
            _class_token(encoder.network, torch.zeros(1, 3, side, side, device=device))
    except InputError as error:
        raise InputError(f"{error} To compare without a network, pass --features values.") from error
    return encoder.network


def _class_token(network: nn.Module, pixels: Tensor) -> Tensor:
    """Pixels [B, 3, H, W] from 0 to 1 -> features [B, d]."""
    mean = pixels.new_tensor(IMAGENET_MEAN)[:, None, None]
    std = pixels.new_tensor(IMAGENET_STD)[:, None, None]
    return network(pixel_values=(pixels - mean) / std).pooler_output.flatten(1)


def _rgb(examples: Tensor, format: Format, side: int | None = None) -> Tensor:
    """uint8 [B, 3, H, W], or [B, 3, side, side]. Grey is repeated, and alpha is dropped."""
    images = [to_image(pixels).convert("RGB") for pixels in stretched(channels_last(examples, format), format)]
    if side:
        images = [image.resize((side, side), Image.Resampling.BICUBIC) for image in images]
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).movedim(-1, 1)
