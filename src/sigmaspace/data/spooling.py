"""Samples that are yet to be made, and making them in a way that outlives the process."""

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.data.format import Format
from sigmaspace.data.seeds import Seeds
from sigmaspace.data.statistics import CHUNK_ELEMENTS
from sigmaspace.devices import CPU, require_memory
from sigmaspace.errors import InputError
from sigmaspace.files import NoRoom, writing


class Provenance:
    """What a modality remembers of the examples that samples came from, so that it can write the samples like them."""


@dataclass(frozen=True)
class PendingSamples:
    """Samples that are yet to be made, one for each of `seeds`.

    Attributes:
        format: their shape, type and layout.
        make_batches: yields the samples at some indices, `batch` at a time.
        identity: gives a hash, such that jobs of one identity make the same sample for the same number. It gives None
            if nothing says what the model computes.
    """

    format: Format
    seeds: Seeds
    batch: int
    make_batches: Callable[[range], Iterator[Tensor]]
    identity: Callable[[], str | None]
    provenance: Provenance | None = None

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def sample_bytes(self) -> int:
        return math.prod(self.format.shape) * np.dtype(self.format.dtype).itemsize

    def batches(self) -> Iterator[Tensor]:
        return self.make_batches(range(len(self)))

    def indexed_batches(self, indices: range) -> Iterator[tuple[int, np.ndarray]]:
        """Each batch of the samples at these indices, after the index of its first sample."""
        first = indices.start
        for batch in self.make_batches(indices):
            yield first, batch.numpy()
            first += len(batch)

    def run(self) -> Tensor:
        """All of the samples, in memory."""
        require_room_for(len(self), self.sample_bytes)
        return torch.cat(list(self.batches()))

    def remaining(self, indices: range, made: int) -> range:
        """What is left once the first few are made. It starts with a whole batch, so the result is as if unbroken."""
        if made < len(indices):
            made -= made % self.batch
        return indices[made:]


def require_room_for(
    count: int, bytes_each: int, remedy: str = "Ask for fewer at a time, or write them to disk with the command."
) -> None:
    """Batches and their concatenation are held at once."""
    require_memory(2 * count * bytes_each, CPU, f"{count:,} samples", remedy)


class Spool(NamedTuple):
    """A hidden file with the raw bytes of the samples at these indices, which are one process's share."""

    path: Path
    indices: range

    def fill(self, samples: PendingSamples) -> None:
        """Make the samples that the file lacks."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        rest = samples.remaining(self.indices, self.path.stat().st_size // samples.sample_bytes)
        with self.path.open("r+b") as file:
            file.seek((len(self.indices) - len(rest)) * samples.sample_bytes)
            for batch in samples.make_batches(rest):
                file.write(batch.numpy().tobytes())
                file.flush()
                os.fsync(file.fileno())

    def read(self, samples: PendingSamples, wanted: range) -> Iterator[Tensor]:
        """Those of the wanted samples that the file holds, in chunks."""
        format = samples.format
        elements = math.prod(format.shape)
        chunk = max(CHUNK_ELEMENTS // elements, 1)
        stop = min(wanted.stop, self.indices.stop)
        for first in range(max(wanted.start, self.indices.start), stop, chunk):
            offset = (first - self.indices.start) * samples.sample_bytes
            values = np.fromfile(self.path, format.dtype, min(chunk, stop - first) * elements, offset=offset)
            yield torch.from_numpy(values.reshape(-1, *format.data_shape))


@contextmanager
def spooled(samples: PendingSamples, out: Path) -> Iterator[PendingSamples]:
    """The same samples, read back in chunks, once each process has written its share to a hidden file beside `out`.

    Those files are kept until the block succeeds, and a job that was killed goes on from them.
    """
    spools = _spools_for(samples, out)
    cluster.on_rank_zero(lambda: _remove_spools(out, keep=spools))
    own = spools[cluster.rank()]
    try:
        with writing(out):
            own.fill(samples)
    except NoRoom:
        raise
    except InputError:
        own.path.unlink()  # the same job would only fail again
        raise
    cluster.barrier()

    def make_batches(indices: range) -> Iterator[Tensor]:
        for spool in spools:
            yield from spool.read(samples, indices)

    yield replace(samples, make_batches=make_batches)
    cluster.barrier()
    cluster.on_rank_zero(lambda: _remove_spools(out, keep=[]))


def _spools_for(samples: PendingSamples, out: Path) -> list[Spool]:
    identity = cluster.on_rank_zero(lambda: samples.identity() or os.urandom(12).hex())
    ranks = cluster.world_size()
    spools = []
    for start, stop in pairwise(len(samples) * rank // ranks for rank in range(ranks + 1)):
        name = f".{out.name}.{identity}-{samples.seeds.numbers.start + start}.partial"
        spools.append(Spool(out.with_name(name), range(start, stop)))
    return spools


def _remove_spools(out: Path, keep: list[Spool]) -> None:
    kept = {spool.path for spool in keep}
    for file in out.parent.glob(".*.partial"):
        if re.fullmatch(rf"\.{re.escape(out.name)}\.[0-9a-f]{{24}}-\d+\.partial", file.name) and file not in kept:
            file.unlink()
