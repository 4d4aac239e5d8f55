"""Random numbers that depend only on a seed and a sample's number."""

import hashlib
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sigmaspace.data.seeds import Seeds
from sigmaspace.data.statistics import require_finite_numbers
from sigmaspace.errors import InputError

MAX_SAMPLES = 10**8
#: torch's CPU generator ignores higher bits of a seed.
TORCH_SEEDS = 2**32
#: Where a CPU generator's saved state has the words of its Mersenne Twister, each of which is padded to 64 bits.
TWISTER_WORDS = 624
TWISTER = slice(3, 3 + TWISTER_WORDS)
SEEDED_STATE = torch.Generator().manual_seed(0).get_state()
#: One thread cannot draw as fast as a GPU denoises. Several help once a sample has this many values.
MIN_VALUES_FOR_THREADS = 2048


class SeededNoise:
    """A random stream for each sample, on the CPU, so that neither its batch nor its device changes it.

    It is called as `torch.randn_like` is. On CUDA, the noise is drawn while the device works, and its copy is queued.
    """

    def __init__(self, numbers: Sequence[int], seed: int = 0) -> None:
        self.seed = seed
        self.generators = generators_for(seed, numbers)

    def __call__(self, like: Tensor) -> Tensor:
        if like.is_cpu or math.prod(like.shape[1:]) < MIN_VALUES_FOR_THREADS:
            noise = torch.empty(like.shape, pin_memory=like.is_cuda)
            _fill(list(zip(noise.unbind(), self.generators, strict=True)))
        else:
            noise = self._drawn_by_threads(like)
        return noise.to(like, non_blocking=like.is_cuda)

    @torch.inference_mode(False)  # which holds only for the calling thread
    def _drawn_by_threads(self, like: Tensor) -> Tensor:
        noise = torch.empty(like.shape, pin_memory=like.is_cuda)
        rows = list(zip(noise.unbind(), self.generators, strict=True))
        threads = torch.get_num_threads()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(_fill, [rows[first::threads] for first in range(threads)]))
        return noise

    def forked(self) -> "SeededNoise":
        """A new stream for each sample, which depends only on that sample's own."""
        numbers = [int(torch.randint(TORCH_SEEDS, (), generator=generator)) for generator in self.generators]
        return SeededNoise(numbers, self.seed)

    def rows(self, index: Sequence[int]) -> "SeededNoise":
        """The streams at these indices. They are shared, and not copied."""
        subset = SeededNoise([], self.seed)
        subset.generators = [self.generators[row] for row in index]
        return subset


def generators_for(seed: int, numbers: Sequence[int]) -> list[torch.Generator]:
    """Seed 0 has torch's own streams. Any other fills each generator's whole state from a hash.

    `manual_seed` reaches only 2^32 streams, among which two jobs of a million samples would share about 230.
    """
    if not seed:
        return [torch.Generator().manual_seed(number) for number in numbers]
    state = SEEDED_STATE.clone()
    twister = state.numpy().view(np.uint64)[TWISTER]
    generators = []
    for number in numbers:
        words = hashlib.shake_128(f"{seed} {number}".encode()).digest(4 * TWISTER_WORDS)
        twister[:] = np.frombuffer(words, "<u4")
        generators.append(torch.Generator().set_state(state))
    return generators


def _fill(rows: Sequence[tuple[Tensor, torch.Generator]]) -> None:
    for row, generator in rows:
        row.normal_(generator=generator)


def checked_seeds(seed: int, first: int, count: int) -> Seeds:
    if count > MAX_SAMPLES:
        raise InputError(f"One job makes at most {MAX_SAMPLES:,} samples, not {count:,}. Lower -n.")
    if not 0 <= first <= TORCH_SEEDS - count:
        raise InputError(
            f"A seed has {TORCH_SEEDS:,} samples, too few for {count:,} from number {first:,}. Lower --first."
        )
    return Seeds(seed, range(first, first + count))


def checked_noise(noise: Tensor | ArrayLike | None, shape: tuple[int, ...], count: int | None) -> np.ndarray | None:
    """Any noise that the user gave for `count` samples to start from, as an array [N, *shape]."""
    if noise is None:
        return None
    if isinstance(noise, Tensor):
        array = noise.numpy(force=True)
    else:
        array = np.asarray(noise)
    if array.shape[1:] != shape or not len(array) or array.dtype.kind != "f":
        raise InputError(
            f"The noise must be unit Gaussian floats of shape [N, {', '.join(map(str, shape))}], "
            f"not {array.dtype} of shape {list(array.shape)}."
        )
    if count and count > len(array):
        raise InputError(f"The noise holds {len(array)} starts, too few for {count} samples.")
    require_finite_numbers(array)
    return array
