"""Random numbers that depend only on a sample's seed."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

#: torch's CPU generator ignores higher bits of a seed.
SEEDS = 2**32
#: One thread cannot draw as fast as a GPU denoises. Several help once a row takes longer to draw than to call for.
FEWEST_FOR_THREADS = 2048


class SeededNoise:
    """A random stream for each sample, on the CPU, so that neither its batch nor its device changes it.

    On CUDA, a step's noise is drawn while the device works, and its copy is queued.
    """

    def __init__(self, seeds: Sequence[int]) -> None:
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def forked(self) -> "SeededNoise":
        """Other streams, each of which depends only on this one's."""
        return SeededNoise([int(torch.randint(SEEDS, (), generator=generator)) for generator in self.generators])

    def __call__(self, like: Tensor) -> Tensor:
        noise = torch.empty(like.shape, pin_memory=like.is_cuda)
        rows = list(zip(noise, self.generators, strict=True))
        if like.is_cpu or noise[0].numel() < FEWEST_FOR_THREADS:
            _fill(rows)
        else:
            count = torch.get_num_threads()
            with ThreadPoolExecutor(count) as pool:
                list(pool.map(_fill, [rows[first::count] for first in range(count)]))
        return noise.to(like, non_blocking=like.is_cuda)


def _fill(rows: Sequence[tuple[Tensor, torch.Generator]]) -> None:
    for row, generator in rows:
        row.normal_(generator=generator)
