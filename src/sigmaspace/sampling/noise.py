"""Random numbers that depend only on a seed and a sample's number."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

#: torch's CPU generator ignores higher bits of a seed.
TORCH_SEEDS = 2**32
#: Where a CPU generator's saved state has the words of its Mersenne Twister, each of which is padded to 64 bits.
TWISTER_WORDS = 624
TWISTER = slice(3, 3 + TWISTER_WORDS)
#: One thread cannot draw as fast as a GPU denoises. Several help once a row takes longer to draw than to call for.
MIN_FOR_THREADS = 2048


class SeededNoise:
    """A random stream for each sample, on the CPU, so that neither its batch nor its device changes it.

    On CUDA, a step's noise is drawn while the device works, and its copy is queued.
    """

    def __init__(self, numbers: Sequence[int], seed: int = 0) -> None:
        self.seed = seed
        self.generators = [generator_for(seed, number) for number in numbers]

    def forked(self) -> "SeededNoise":
        """Other streams, each of which depends only on this one's."""
        numbers = [int(torch.randint(TORCH_SEEDS, (), generator=generator)) for generator in self.generators]
        return SeededNoise(numbers, self.seed)

    def rows(self, index: Sequence[int]) -> "SeededNoise":
        """Some of these same streams."""
        some = SeededNoise([], self.seed)
        some.generators = [self.generators[row] for row in index]
        return some

    def __call__(self, like: Tensor) -> Tensor:
        noise = torch.empty(like.shape, pin_memory=like.is_cuda)
        rows = list(zip(noise, self.generators, strict=True))
        if like.is_cpu or noise[0].numel() < MIN_FOR_THREADS:
            _fill(rows)
        else:
            count = torch.get_num_threads()
            with ThreadPoolExecutor(count) as pool:
                list(pool.map(_fill, [rows[first::count] for first in range(count)]))
        return noise.to(like, non_blocking=like.is_cuda)


def generator_for(seed: int, number: int) -> torch.Generator:
    """Seed 0 has torch's own streams. Any other fills the generator's whole state from a hash.

    `manual_seed` reaches only 2^32 streams, among which two tables of a million rows would share about 230.
    """
    generator = torch.Generator().manual_seed(number)
    if seed:
        words = hashlib.shake_128(f"{seed} {number}".encode()).digest(4 * TWISTER_WORDS)
        state = generator.get_state()
        state.numpy().view(np.uint64)[TWISTER] = np.frombuffer(words, "<u4")
        generator.set_state(state)
    return generator


def _fill(rows: Sequence[tuple[Tensor, torch.Generator]]) -> None:
    for row, generator in rows:
        row.normal_(generator=generator)
