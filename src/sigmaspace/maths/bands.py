"""An orthonormal basis for examples of any shape, grouped into bands of similar frequency and variance."""

import functools
import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

MAX_AXIS_LENGTH = 2048
MAX_CHANNELS = 256
#: How many leading principal components each get their own band. Later ones share bands.
SEPARATE_GRID_COMPONENTS = 3
SEPARATE_VECTOR_COMPONENTS = 16
BANDS_PER_OCTAVE = 2.5


@functools.lru_cache(maxsize=16)
def dct_matrix(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the orthonormal DCT-II matrix, [length, length], with one row per frequency."""
    with torch.inference_mode(False):
        index = torch.arange(length, dtype=torch.float64)
        rows = (math.pi * index[:, None] * (index + 0.5) / length).cos()
        return (rows / rows.norm(dim=1, keepdim=True)).to(dtype).to(device)


@dataclass(frozen=True, eq=False)
class Bands:
    """A basis of principal components across the channels and a DCT along each spatial axis.

    For colours the components are close to luminance and chroma. For vectors they are the data's principal
    directions. `rotation` is [C, C], or empty if the channels are not rotated.
    """

    shape: tuple[int, ...]
    rotation: Tensor

    @classmethod
    def fit(cls, examples: Tensor) -> "Bands":
        channels = examples.shape[1]
        if not 1 < channels <= MAX_CHANNELS:
            return cls(tuple(examples.shape[1:]), torch.empty(0))
        covariance = examples.movedim(1, 0).flatten(1).double().cov()
        return cls(tuple(examples.shape[1:]), torch.linalg.eigh(covariance)[1].flip(1).T.float())

    def analyse(self, x: Tensor) -> Tensor:
        """Transform x [B, *shape] into its coordinates in the basis, [B, d]."""
        for axis, matrix in self._matrices(x):
            x = _along(axis, x, matrix.T)
        return x.flatten(1)

    def synthesise(self, coordinates: Tensor) -> Tensor:
        x = coordinates.reshape(-1, *self.shape)
        for axis, matrix in self._matrices(x):
            x = _along(axis, x, matrix)
        return x

    @cached_property
    def radius(self) -> Tensor:
        """Each coordinate's radial spatial frequency, as a fraction of the Nyquist frequency: [d]."""
        squares = torch.zeros(self.shape, dtype=torch.float64)
        for axis, length in enumerate(self.shape[1:], 1):
            if length <= MAX_AXIS_LENGTH:
                squares.movedim(axis, -1).add_((torch.arange(length) / length) ** 2)
        return squares.sqrt().flatten()

    @cached_property
    def index(self) -> Tensor:
        """Each coordinate's band, [d]. The DC component has its own, since it carries the most variance."""
        channels, *size = self.shape
        ring = (BANDS_PER_OCTAVE * (self.radius * max(size, default=1)).log2() + 1.01).clamp(min=0).long()
        own = SEPARATE_GRID_COMPONENTS if size else SEPARATE_VECTOR_COMPONENTS
        component = torch.arange(channels)
        if not self.rotation.numel():  # the channels are in no order of variance, so they share their bands
            component.zero_()
        group = component.where(component < own, own + (component / own).clamp(min=1).log2().long())
        return (group.repeat_interleave(math.prod(size)) * 1000 + ring).unique(return_inverse=True)[1]

    def _matrices(self, like: Tensor) -> list[tuple[int, Tensor]]:
        """Each axis of a batch that is transformed, with its matrix."""
        matrices = []
        if self.rotation.numel():
            matrices.append((1, self.rotation.to(like, non_blocking=like.is_cuda)))
        for axis, length in enumerate(self.shape[1:], 2):
            if length <= MAX_AXIS_LENGTH:
                matrices.append((axis, dct_matrix(length, like.dtype, like.device)))
        return matrices


def _along(axis: int, x: Tensor, matrix: Tensor) -> Tensor:
    """x times a matrix, along one of its axes."""
    if axis == x.ndim - 1:
        return x.matmul(matrix)
    return x.movedim(axis, -1).matmul(matrix).movedim(-1, axis)
