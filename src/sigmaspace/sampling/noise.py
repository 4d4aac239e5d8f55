"""Random numbers that depend only on a sample's seed."""

from collections.abc import Sequence

import torch
from torch import Tensor

#: torch's CPU generator ignores higher bits of a seed.
SEEDS = 2**32


class SeededNoise:
    """A random stream for each sample, on the CPU, so that neither its batch nor its device changes it."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __call__(self, like: Tensor) -> Tensor:
        noise = torch.empty(like.shape, pin_memory=like.is_cuda)
        for row, generator in zip(noise, self.generators, strict=True):
            row.normal_(generator=generator)
        return noise.to(like, non_blocking=like.is_cuda)
