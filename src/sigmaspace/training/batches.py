"""Batches that depend only on the seed and the step, fetched while the network works."""

import functools
import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.layout import cut
from sigmaspace.maths.denoiser import Condition
from sigmaspace.models.model import Model
from sigmaspace.training.settings import Settings


class Split(NamedTuple):
    """The rows that are trained on, and those that are not."""

    training: np.ndarray
    held_out: np.ndarray


class Raw(NamedTuple):
    """Some examples in their own type, with what each is conditioned on."""

    examples: Tensor
    labels: Tensor | None
    given: Tensor | None


def split(data: Dataset, settings: Settings) -> Split:
    """The same rows whatever the seed, so that runs compare. The tiles of one file stay together."""
    owners = (
        np.arange(len(data)) if data.files is None else np.unique(list(map(str, data.files)), return_inverse=True)[1]
    )
    count = int(owners.max()) + 1
    held = np.isin(
        owners, np.random.default_rng(0).permutation(count)[: int(settings.holdout * count)][: settings.most_held_out]
    )
    return Split(np.flatnonzero(~held), np.flatnonzero(held))


def gather(data: Dataset, model: Model, rows: np.ndarray, uniform: np.ndarray) -> Raw:
    """`uniform` [rows, axes] places the crops."""

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))

    return Raw(
        tensor(cut(data.examples, rows, model.codec.data_shape, uniform)),
        None if data.labels is None else tensor(data.labels[rows]),
        None if data.given is None else tensor(data.given.examples[rows]),
    )


def standardised(raw: Raw, model: Model, device: torch.device) -> tuple[Tensor, Condition]:
    def send(tensor: Tensor) -> Tensor:
        return tensor.to(device, non_blocking=device.type == "cuda")

    condition = {} if raw.labels is None else {"label": raw.labels}
    if model.given:
        condition |= model.given.condition(raw.given)
    # Bytes travel as they are and are standardised on the device. Wider types need the CPU's float64.
    y = model.codec.encode(send(raw.examples)) if raw.examples.itemsize == 1 else send(model.codec.encode(raw.examples))
    return y, {name: send(value) for name, value in condition.items()}


def batches(
    data: Dataset, rows: np.ndarray, model: Model, settings: Settings, first_step: int, workers: int
) -> Iterator[tuple[Tensor, Condition]]:
    """This process's share of each batch from `first_step` on. Each epoch holds every one of `rows` once."""
    size, mine, device = settings.batch, cluster.share(settings.batch), model.device

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([settings.seed, 0, epoch]).permutation(rows)

    def fetch(step: int) -> Raw:
        epochs, places = np.divmod(step * size + np.array(mine), len(rows))
        chosen = np.concatenate([order(int(epoch))[places[epochs == epoch]] for epoch in np.unique(epochs)])
        uniform = np.random.default_rng([settings.seed, 2, step]).random((size, data.examples.ndim - 1))
        raw = gather(data, model, chosen, uniform[mine])
        return raw._replace(examples=raw.examples.pin_memory()) if device.type == "cuda" else raw

    with ThreadPoolExecutor(workers) as pool:
        upcoming = deque(pool.submit(fetch, first_step + ahead) for ahead in range(workers))
        for step in itertools.count(first_step + workers):
            upcoming.append(pool.submit(fetch, step))
            yield standardised(upcoming.popleft().result(), model, device)
