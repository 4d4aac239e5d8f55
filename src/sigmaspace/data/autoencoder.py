"""The codec of latent diffusion (Rombach et al. 2022, arXiv 2112.10752), which is a frozen diffusers autoencoder."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.data.pretrained import Pretrained
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.devices import channels_last
from sigmaspace.errors import InputError, require_extra
from sigmaspace.registry import register

#: Pictures are encoded and decoded this many pixels at a time, since an autoencoder is wide at full resolution.
PIXELS_AT_A_TIME = {"cpu": 2**16, "mps": 2**18, "cuda": 2**20}
#: The reconstruction error is measured on about this many pixels, in at least the second count of pictures.
PIXELS_FOR_THE_ERROR, FEWEST_FOR_THE_ERROR = 2**16, 4


class DiffusersAutoencoder(Pretrained):
    title, flag, part, stem = "autoencoder", "--autoencoder", "vae", "diffusion_pytorch_model"

    def _loaded(self) -> nn.Module:
        diffusers = require_extra("diffusers", "diffusers")
        kind = str(json.loads((self.folder / "config.json").read_bytes()).get("_class_name"))
        if not (kind.startswith("Autoencoder") or kind == "VQModel") or not hasattr(diffusers, kind):
            raise InputError(
                f"{self.name} holds a {kind}, which is not one of diffusers' autoencoders. "
                "Give --autoencoder one, such as stabilityai/sd-vae-ft-mse."
            )
        options = {"use_safetensors": True, "low_cpu_mem_usage": False, "output_loading_info": True}
        network, found = getattr(diffusers, kind).from_pretrained(self.folder, **options)
        self.require_whole(found["missing_keys"])
        channels_last(network)
        return network


@register("diffusers-autoencoder")
@dataclass(frozen=True)
class Autoencoder(TransformCodec):
    """Pictures as the mean of an autoencoder's latents. Grey ones are shown to it in colour.

    Attributes:
        name, sha256: its Hub id or folder, and the hash of its weights.
        stride: how many pixels one latent cell covers along a side. Pictures are padded to a multiple of it.
        error: the root mean square error of reconstructing training examples, in the data's units.
    """

    name: str = field(compare=False)
    sha256: str
    stride: int
    error: float | None = field(default=None, compare=False)

    @cached_property
    def pretrained(self) -> DiffusersAutoencoder:
        return DiffusersAutoencoder(self.name, self.sha256)

    @classmethod
    def of(cls, pretrained: DiffusersAutoencoder, format: Codec) -> Self:
        """The codec for pictures of this format, whose latents are not yet standardised."""
        if len(format.shape) != 3 or format.shape[0] not in (1, _channels(pretrained)):
            remedy = f"Pass --channels {_channels(pretrained)}" if len(format.shape) == 3 else "Remove --autoencoder"
            raise InputError(
                f"The autoencoder takes pictures that are grey or have {_channels(pretrained)} channels, and the "
                f"examples have shape {format.data_shape}. {remedy}."
            )
        with pretrained.opening():
            probe = _encoded(pretrained, torch.zeros(1, _channels(pretrained), 64, 64, device=pretrained.device))
        codec = cls(pretrained.name, pretrained.sha256, stride := 64 // probe.shape[-1])
        vars(codec)["pretrained"] = pretrained
        return codec.with_format(format, Codec((probe.shape[1], *(-(-side // stride) for side in format.shape[1:]))))

    def transform(self, values: Tensor) -> Tensor:
        (low, high), (height, width) = self._range, values.shape[2:]
        pixels = ((values - low) * (2 / (high - low)) - 1).expand(-1, _channels(self.pretrained), -1, -1)
        pixels = functional.pad(pixels, (0, -width % self.stride, 0, -height % self.stride), "replicate")
        return self._in_parts(lambda part: _encoded(self.pretrained, part), pixels)

    def inverse(self, z: Tensor) -> Tensor:
        (low, high), (channels, height, width) = self._range, self.format.shape
        pixels = self._in_parts(lambda part: self.pretrained.network.decode(part, return_dict=False)[0], z.float())
        pixels = pixels.mean(1, keepdim=True) if channels == 1 else pixels
        return (pixels[:, :, :height, :width] + 1) * ((high - low) / 2) + low

    def encode_known(self, examples: np.ndarray, known: Tensor) -> tuple[Tensor, Tensor]:
        """The latents of pictures of which only the pixels `known` [N, C, H, W] count, and the latents that are known.

        Those are the ones whose own pixels are all known. They see beyond those, so holes are first filled smoothly.
        """
        latents = self.latent.encode(self.transform(_filled(self.values(np.nan_to_num(examples)), known)))
        holes = functional.max_pool2d((~known).any(1, keepdim=True).float(), self.stride, ceil_mode=True)
        return latents, (holes == 0).expand_as(latents)

    def measured_on(self, examples: np.ndarray) -> Self:
        """With the `error` of evenly spaced examples."""
        count = max(PIXELS_FOR_THE_ERROR // math.prod(self.format.shape[1:]), FEWEST_FOR_THE_ERROR)
        some = examples[np.linspace(0, len(examples) - 1, min(count, len(examples))).astype(int)]
        error = float((self.decode(self.encode(some)).double() - as_tensor(some).double()).square().mean().sqrt())
        return self.changed(error=float(f"{error:.3g}"))

    def changed(self, **options: str | float) -> Self:
        codec = replace(self, **options)  # type: ignore[arg-type]
        vars(codec).update({"pretrained": self.pretrained} if codec.name == self.name else {})
        return codec.with_format(self.format, self.latent)

    @property
    def psnr(self) -> float:
        """The `error` in decibels."""
        low, high = self._range
        return 20 * math.log10((high - low) / self.error) if self.error else math.inf

    @cached_property
    def cost(self) -> float:
        """The floating-point operations in decoding one example and encoding it again."""
        with FlopCounterMode(display=False) as counter:
            self.transform(self.inverse(torch.zeros(1, *self.shape)))
        return counter.get_total_flops()

    @property
    def _range(self) -> tuple[float, float]:
        """The values that are black and white."""
        low, high = (0, 255) if self.format.dtype == "uint8" else self.format.extent
        return low, high if high > low else low + 1

    def _in_parts(self, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """In float32, since some autoencoders overflow in half precision. The result is on the device of the inputs."""
        device = self.pretrained.device
        size = max(PIXELS_AT_A_TIME[device.type] // math.prod(self.format.shape[1:]), 1)
        with torch.autocast(device.type, enabled=False):
            parts = [inputs] if torch.compiler.is_compiling() else inputs.split(size)  # an export takes any batch
            return torch.cat([function(part.to(device)).to(inputs.device) for part in parts]).contiguous()


def _channels(pretrained: Pretrained) -> int:
    return pretrained.network.config.get("in_channels", 3)


def _encoded(pretrained: Pretrained, pixels: Tensor) -> Tensor:
    latents = pretrained.network.encode(pixels, return_dict=False)[0]
    return latents if isinstance(latents, Tensor) else latents.mode()


def _filled(values: Tensor, known: Tensor) -> Tensor:
    """Pictures in which each unknown pixel comes from a coarser picture of the known ones, and so on up."""
    values = values.where(known, 0)
    if known.all() or max(values.shape[2:]) == 1:
        return values
    height, width = (math.ceil(side / 2) for side in values.shape[2:])
    sums, shares = (functional.adaptive_avg_pool2d(one, (height, width)) for one in (values, known.float()))
    coarse = _filled(sums / shares.clamp(min=1e-6), shares > 0)
    return values.where(known, functional.interpolate(coarse, values.shape[2:], mode="bilinear"))
