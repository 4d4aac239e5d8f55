"""The codec of latent diffusion (Rombach et al. 2022, arXiv 2112.10752), which is a frozen diffusers autoencoder."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.data.transform_codec import TransformCodec, data_codec_of
from sigmaspace.data.wording import shape_text
from sigmaspace.devices import channels_last
from sigmaspace.errors import InputError, require_extra
from sigmaspace.maths.capabilities import Capability
from sigmaspace.pretrained.encoder import Pretrained
from sigmaspace.pretrained.files import CONFIG, EncoderLayout
from sigmaspace.pretrained.fingerprints import Fingerprint
from sigmaspace.pretrained.reference import Reference
from sigmaspace.registry import register

#: Pictures are encoded and decoded this many pixels at a time, since an autoencoder is wide at full resolution.
PIXELS_AT_A_TIME = {"cpu": 2**16, "mps": 2**18, "cuda": 2**20}
#: The reconstruction error is measured on about this many pixels, in at least so many pictures.
PIXELS_FOR_THE_ERROR = 2**16
MIN_PICTURES_FOR_THE_ERROR = 4
#: The height and width of the picture that is tried first. One that is not square shows up a fixed size.
PROBE_SIZE = (64, 128)
SUGGESTION = "Give --autoencoder one such as stabilityai/sd-vae-ft-mse."


class DiffusersAutoencoder(Pretrained):
    """One of diffusers' autoencoder classes, from a folder or the Hub."""

    title = "autoencoder"
    option = "autoencoder"
    layout = EncoderLayout(part="vae", stem="diffusion_pytorch_model")

    def _loaded(self, folder: Path) -> nn.Module:
        diffusers = require_extra("diffusers", "diffusers")
        kind = str(json.loads((folder / CONFIG).read_bytes()).get("_class_name"))
        if not (kind.startswith("Autoencoder") or kind == "VQModel") or not hasattr(diffusers, kind):
            raise InputError(f"{self.name} holds a {kind}, which is not one of diffusers' autoencoders. {SUGGESTION}")
        options = {"use_safetensors": True, "low_cpu_mem_usage": False, "output_loading_info": True}
        network, loading_info = getattr(diffusers, kind).from_pretrained(folder, **options)
        self.require_whole(loading_info["missing_keys"])
        channels_last(network)
        return network

    def _probe(self, network: Any) -> list[Tensor]:
        shape = (1, _channels(network), *PROBE_SIZE)
        pixels = torch.arange(math.prod(shape), dtype=torch.float64).sqrt().sin().float().reshape(shape)
        return list(self.round_trip(network, pixels))

    def round_trip(self, network: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The latents of pictures, and the pictures that those give. An autoencoder that cannot serve is refused."""
        height, width = pixels.shape[2:]
        kind = type(network).__name__
        with self.opening(f"({kind}) may be for video or sound, since it fails on a picture of {height}x{width}"):
            latents = _encoded(network, pixels)
            decoded = _decoded(network, latents)
        is_grid = latents.ndim == 4 and latents.shape[2] * width == latents.shape[3] * height
        if not is_grid or decoded.shape != pixels.shape:
            raise InputError(
                f"{self.subject} ({kind}) turns a picture of shape {list(pixels.shape[1:])} into latents of "
                f"{list(latents.shape[1:])}, and those into {list(decoded.shape[1:])}. "
                f"Its latents must be a grid over the picture, and give its size back. {SUGGESTION}"
            )
        if not (latents.isfinite().all() and decoded.isfinite().all()):
            raise InputError(f"{self.subject} gives values that are not finite. Choose another.")
        return latents, decoded


@register("diffusers-autoencoder")
@dataclass(frozen=True)
class Autoencoder(TransformCodec):
    """Pictures as the mean of an autoencoder's latents. Grey ones are shown to it in colour.

    Attributes:
        name, sha256, commit, fingerprint: its `Reference`.
        stride: how many pixels one latent cell covers along a side. Pictures are padded to a multiple of it.
        error: the root mean square error of reconstructing training examples, in the data's units.
    """

    name: str = field(compare=False)
    sha256: str
    stride: int
    error: float | None = field(default=None, compare=False)
    commit: str | None = field(default=None, compare=False)
    fingerprint: Fingerprint | None = field(default=None, compare=False)

    @cached_property
    def pretrained(self) -> DiffusersAutoencoder:  # type: ignore[override]
        return DiffusersAutoencoder(Reference(self.name, self.sha256, self.commit, self.fingerprint))

    @classmethod
    def of(cls, pretrained: DiffusersAutoencoder, pictures: BaseCodec) -> Self:
        """The codec for the pictures that another was fitted to. Its latents are not yet standardised."""
        format = pictures.format
        network = pretrained.network
        channels = _channels(network)
        if len(format.shape) != 3 or format.shape[0] not in (1, channels):
            remedy = f"Pass --channels {channels}" if len(format.shape) == 3 else "Remove --autoencoder"
            raise InputError(
                f"The autoencoder takes pictures that are grey or have {channels} channels, and the "
                f"examples have shape {format.data_shape}. {remedy}."
            )
        probe = _encoded(network, torch.zeros(1, channels, *PROBE_SIZE, device=pretrained.device))
        stride = PROBE_SIZE[0] // probe.shape[2]
        size = [math.ceil(side / stride) for side in format.shape[1:]]
        codec = pretrained.named_by(cls(name="", sha256="", stride=stride))
        return codec.with_codecs(data_codec_of(pictures), latent=Codec((probe.shape[1], *size)))

    @property
    def for_batches(self) -> Codec:
        """Pictures are encoded before training, so a source's batches are latents already."""
        return self.latent

    def summary(self) -> str:
        return self.name

    def refusal(self, capability: Capability) -> str | None:
        reasons = {
            "likelihood": (
                "needs a model of pixels. An autoencoder loses detail, so a model of its latents gives pictures no "
                "likelihood. Judge it with `sigmaspace evaluate`, or train without --autoencoder."
            ),
            "restoring": (
                "needs a model of pixels, since latents have lost the detail that a measurement holds. "
                "Train one without --autoencoder, or inpaint with `sigmaspace edit`."
            ),
            "resizing": (
                "needs a model of pixels. A model of latents makes pictures of only its own size, "
                f"{shape_text(self.format.shape[1:])}. Remove --size or --keep-size."
            ),
        }
        return reasons.get(capability)

    def require_round_trip(self, example: np.ndarray) -> None:
        """Try one picture of the data, [1, ...], so that nothing fails only after all have been encoded."""
        pixels = self._pixels(self.values(example)).to(self.pretrained.device)
        latents, _ = self.pretrained.round_trip(self.pretrained.network, pixels)
        if latents.shape[1:] != self.shape:
            raise InputError(
                f"{self.pretrained.subject} gives these pictures latents of shape {list(latents.shape[1:])}, and not "
                f"{list(self.shape)}. Choose another --size."
            )

    def transform(self, values: Tensor) -> Tensor:
        return self._in_parts(lambda part: _encoded(self.pretrained.network, part), self._pixels(values))

    def inverse(self, z: Tensor) -> Tensor:
        low, high = self._range
        channels, height, width = self.format.shape
        pixels = self._in_parts(lambda part: _decoded(self.pretrained.network, part), z.float())
        if pixels.shape[2:] != (self.stride * z.shape[2], self.stride * z.shape[3]):
            raise InputError(
                f"{self.pretrained.subject} does not give pictures back at their size, so this model's samples would "
                "be wrong. Train again with another autoencoder."
            )
        if channels == 1:
            pixels = pixels.mean(1, keepdim=True)
        return (pixels[:, :, :height, :width] + 1) * ((high - low) / 2) + low

    def encode_known(self, examples: np.ndarray, known: Tensor) -> tuple[Tensor, Tensor]:
        """The latents of pictures of which only the pixels `known` [N, C, H, W] count, and the latents that are known.

        Those are the ones whose own pixels are all known. They see beyond those, so holes are first filled smoothly.
        """
        pictures = _filled(self.values(np.nan_to_num(examples)), known)
        latents = self.latent.encode(self.transform(pictures))
        holes = functional.max_pool2d((~known).any(1, keepdim=True).float(), self.stride, ceil_mode=True)
        return latents, (holes == 0).expand_as(latents)

    def measured_on(self, examples: np.ndarray) -> Self:
        """With the `error` of evenly spaced examples."""
        count = max(PIXELS_FOR_THE_ERROR // math.prod(self.format.shape[1:]), MIN_PICTURES_FOR_THE_ERROR)
        rows = np.linspace(0, len(examples) - 1, min(count, len(examples))).astype(int)
        originals = examples[rows]
        reconstructed = self.decode(self.encode(originals))
        error = float((reconstructed.double() - as_tensor(originals).double()).square().mean().sqrt())
        return self.changed(error=float(f"{error:.3g}"))

    def changed(self, **options: str | float) -> Self:
        """A copy with other fields, and the same network and affine codecs."""
        codec = replace(self, **options)  # type: ignore[arg-type]
        vars(codec)["pretrained"] = self.pretrained
        return codec.with_codecs(self.data_codec, self.latent)

    @property
    def psnr(self) -> float:
        """The `error` in decibels."""
        if not self.error:
            return math.inf
        low, high = self._range
        return 20 * math.log10((high - low) / self.error)

    @cached_property
    def cost(self) -> float:  # type: ignore[override]
        """The floating-point operations in decoding one example and encoding it again."""
        with FlopCounterMode(display=False) as counter:
            self.transform(self.inverse(torch.zeros(1, *self.shape)))
        return counter.get_total_flops()

    @property
    def _range(self) -> tuple[float, float]:
        """The values that are black and white."""
        if self.format.dtype == "uint8":
            return 0, 255
        low, high = self.format.extent
        if high <= low:
            high = low + 1
        return low, high

    def _pixels(self, values: Tensor) -> Tensor:
        """From -1 to 1, in the autoencoder's channels, and padded to a multiple of its stride."""
        low, high = self._range
        height, width = values.shape[2:]
        pixels = ((values - low) * (2 / (high - low)) - 1).expand(-1, _channels(self.pretrained.network), -1, -1)
        return functional.pad(pixels, (0, -width % self.stride, 0, -height % self.stride), "replicate")

    def _in_parts(self, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """In float32, since some autoencoders overflow in half precision. The result is on the device of the inputs."""
        device = self.pretrained.device
        size = max(PIXELS_AT_A_TIME[device.type] // math.prod(self.format.shape[1:]), 1)
        with torch.autocast(device.type, enabled=False):
            parts = [inputs] if torch.compiler.is_compiling() else inputs.split(size)  # an export takes any batch
            return torch.cat([function(part.to(device)).to(inputs.device) for part in parts]).contiguous()


def _channels(network: Any) -> int:
    return network.config.get("in_channels", 3)


def _encoded(network: Any, pixels: Tensor) -> Tensor:
    latents = network.encode(pixels, return_dict=False)[0]
    if isinstance(latents, Tensor):
        return latents
    return latents.mode()


def _decoded(network: Any, latents: Tensor) -> Tensor:
    """Stable Video Diffusion's decoder takes clips, so each picture is a clip of one frame."""
    if type(network).__name__ == "AutoencoderKLTemporalDecoder":
        return network.decode(latents, return_dict=False, num_frames=1)[0]
    return network.decode(latents, return_dict=False)[0]


def _filled(values: Tensor, known: Tensor) -> Tensor:
    """Pictures in which each unknown pixel comes from a coarser picture of the known ones, and so on up."""
    values = values.where(known, 0)
    if known.all() or max(values.shape[2:]) == 1:
        return values
    height, width = (math.ceil(side / 2) for side in values.shape[2:])
    sums = functional.adaptive_avg_pool2d(values, (height, width))
    shares = functional.adaptive_avg_pool2d(known.float(), (height, width))
    coarse = _filled(sums / shares.clamp(min=1e-6), shares > 0)
    return values.where(known, functional.interpolate(coarse, values.shape[2:], mode="bilinear"))
