"""An orthonormal basis for examples of any shape, with its vectors grouped into bands that behave alike."""

import functools
import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

LONGEST_AXIS = 2048
MOST_CHANNELS = 256
#: Beyond the first few, principal components share a band with their neighbours.
OWN_BAND = {"grid": 3, "vector": 16}
BANDS_IN_AN_OCTAVE = 2.5


@functools.lru_cache(maxsize=16)
def cosines(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The orthonormal DCT-II, with a row for each frequency."""
    with torch.inference_mode(False):
        index = torch.arange(length, dtype=torch.float64)
        rows = (math.pi * index[:, None] * (index + 0.5) / length).cos()
        return (rows / rows.norm(dim=1, keepdim=True)).to(dtype).to(device)


@dataclass(frozen=True, eq=False)
class Bands:
    """Principal components across the channels, times cosines along each spatial axis.

    For colour images the components are near luminance and chroma. For vectors they are the data's
    own principal directions. `rotation` is [C, C], or empty if the channels are left as they are.
    """

    shape: tuple[int, ...]
    rotation: Tensor

    @classmethod
    def fit(cls, examples: Tensor) -> "Bands":
        channels = examples.shape[1]
        if not 1 < channels <= MOST_CHANNELS:
            return cls(tuple(examples.shape[1:]), torch.empty(0))
        covariance = examples.movedim(1, 0).flatten(1).double().cov()
        return cls(tuple(examples.shape[1:]), torch.linalg.eigh(covariance)[1].flip(1).T.float())

    def analyse(self, x: Tensor) -> Tensor:
        """[B, *shape] -> its coordinates, [B, d]."""
        for axis, matrix in self._matrices(x):
            x = (x.movedim(axis, -1) @ matrix.T).movedim(-1, axis)
        return x.flatten(1)

    def synthesise(self, coordinates: Tensor) -> Tensor:
        x = coordinates.reshape(-1, *self.shape)
        for axis, matrix in self._matrices(x):
            x = (x.movedim(axis, -1) @ matrix).movedim(-1, axis)
        return x

    @cached_property
    def radius(self) -> Tensor:
        """Each coordinate's spatial frequency, as a fraction of the highest along an axis: [d]."""
        squares = torch.zeros(self.shape, dtype=torch.float64)
        for axis, length in enumerate(self.shape[1:], 1):
            if length <= LONGEST_AXIS:
                squares.movedim(axis, -1).add_((torch.arange(length) / length) ** 2)
        return squares.sqrt().flatten()

    @cached_property
    def index(self) -> Tensor:
        """Each coordinate's band: [d]. The constant has one of its own, since it carries the most variance."""
        channels, *size = self.shape
        ring = (BANDS_IN_AN_OCTAVE * (self.radius * max(size, default=1)).log2() + 1.01).clamp(min=0).long()
        own, component = OWN_BAND["grid" if size else "vector"], torch.arange(channels) * bool(self.rotation.numel())
        group = component.where(component < own, own + (component / own).clamp(min=1).log2().long())
        return (group.repeat_interleave(math.prod(size)) * 1000 + ring).unique(return_inverse=True)[1]

    def _matrices(self, like: Tensor) -> list[tuple[int, Tensor]]:
        matrices = [(1, self.rotation.to(like, non_blocking=like.is_cuda))] if self.rotation.numel() else []
        lengths = enumerate(self.shape[1:], 2)
        return matrices + [(axis, cosines(n, like.dtype, like.device)) for axis, n in lengths if n <= LONGEST_AXIS]
