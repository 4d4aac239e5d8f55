"""Batches that depend only on the seed and the step, fetched while the network works."""

import functools
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset

Batch = tuple[Tensor, dict[str, Tensor]]


def batches(
    data: Dataset, codec: Codec, size: int, seed: int, first_step: int, device: torch.device
) -> Iterator[Batch]:
    """Standardised examples and their condition, from `first_step` on. Each epoch holds every example once."""
    count = len(data.examples)

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, 0, epoch]).permutation(count)

    def fetch(step: int) -> list[Tensor]:
        epochs, places = np.divmod(np.arange(step * size, (step + 1) * size), count)
        rows = np.concatenate([order(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)])
        arrays = [array[rows] for array in (data.examples, data.labels) if array is not None]
        tensors = [torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False)) for array in arrays]
        return [tensor.pin_memory() for tensor in tensors] if device.type == "cuda" else tensors

    def send(tensor: Tensor) -> Tensor:
        return tensor.to(device, non_blocking=device.type == "cuda")

    with ThreadPoolExecutor(1) as worker:
        upcoming = worker.submit(fetch, first_step)
        for step in itertools.count(first_step + 1):
            (examples, *labels), upcoming = upcoming.result(), worker.submit(fetch, step)
            # Bytes travel as they are and are standardised on the device. Wider types need the CPU's float64.
            y = codec.encode(send(examples)) if examples.itemsize == 1 else send(codec.encode(examples))
            yield y, {"label": send(labels[0])} if labels else {}
