"""Making many samples in a way that outlives the process."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.arrays.formats.image_files import Storage
from sigmaspace.data.codec import Codec
from sigmaspace.data.seeds import Seeds
from sigmaspace.data.statistics import CHUNK_ELEMENTS
from sigmaspace.devices import CPU, require_memory
from sigmaspace.errors import InputError
from sigmaspace.files import NoRoom, writing
from sigmaspace.tables.io.sheet import Sheet


@dataclass(frozen=True, eq=False)
class Originals:
    """The rows that a job's samples complete or change, which take them in turn, each `repeats` times.

    `sampled` [rows, C] marks the cells that are replaced, in the columns of these `names`. A table that
    `is_partial` has only some of them. The first sample takes the row `start`.
    """

    table: Sheet | np.ndarray
    names: Sequence[str]
    sampled: np.ndarray
    repeats: int = 1
    is_partial: bool = False
    start: int = 0

    def rows(self, first: int, count: int) -> np.ndarray:
        return (self.start + np.arange(first, first + count)) // self.repeats % len(self.sampled)

    @cached_property
    def numbers(self) -> np.ndarray:
        if not isinstance(table := self.table, Sheet):
            return table
        absent = np.full(len(table), np.nan)
        found = table.names_for(self.names)
        return np.stack([table.numbers([one], missing=True).values[:, 0] if one else absent for one in found], 1)


@dataclass(frozen=True)
class PendingSamples:
    """Samples that are yet to be made, one for each of `seeds`, in the format that `codec` describes.

    `part(indices)` yields those samples, `batch` at a time. Jobs of one `identity()` make the same sample
    for the same number. It is None if nothing says what the model computes. Samples that have a `storage` are whole
    examples, so one alone is written as a plain image, and not as a contact sheet.
    """

    codec: Codec
    seeds: Seeds
    batch: int
    part: Callable[[range], Iterator[Tensor]]
    identity: Callable[[], str | None]
    originals: Originals | None = None
    storage: Storage | None = None

    @property
    def sample_bytes(self) -> int:
        return math.prod(self.codec.shape) * np.dtype(self.codec.dtype).itemsize

    def run(self) -> Tensor:
        """All of the samples, in memory."""
        require_room_for(len(self.seeds), self.sample_bytes)
        return torch.cat(list(self.part(range(len(self.seeds)))))

    def after(self, indices: range, made: int) -> range:
        """What is left once the first few are made. It starts with a whole batch, so the result is as if unbroken."""
        return indices[made if made >= len(indices) else made - made % self.batch :]


def require_room_for(
    count: int, bytes_each: int, remedy: str = "Ask for fewer at a time, or write them to disk with the command."
) -> None:
    """Batches and their concatenation are held at once."""
    require_memory(2 * count * bytes_each, CPU, f"{count:,} samples", remedy)


@contextmanager
def spooled(samples: PendingSamples, out: Path) -> Iterator[PendingSamples]:
    """The same samples, read back in chunks, once each process has written its share to a hidden file beside `out`.

    Those files are kept until the block succeeds, and a job that was killed goes on from them.
    """
    name, count = cluster.on_rank_zero(lambda: samples.identity() or os.urandom(12).hex()), len(samples.seeds)
    ends = [count * rank // cluster.world_size() for rank in range(cluster.world_size() + 1)]
    shares = list(map(range, ends, ends[1:]))
    spools = [
        out.with_name(f".{out.name}.{name}-{samples.seeds.numbers.start + share.start}.partial") for share in shares
    ]
    cluster.on_rank_zero(lambda: _remove_spools(out, but=spools))
    try:
        with writing(out):
            _fill(spools[cluster.rank()], samples, shares[cluster.rank()])
    except NoRoom:
        raise
    except InputError:
        spools[cluster.rank()].unlink()  # the same job would only fail again
        raise
    cluster.barrier()

    def part(indices: range) -> Iterator[Tensor]:
        for spool, share in zip(spools, shares, strict=True):
            first, end = (
                min(max(index, share.start), share.stop) - share.start for index in (indices.start, indices.stop)
            )
            yield from _read(spool, samples, first, end)

    yield replace(samples, part=part)
    cluster.barrier()
    cluster.on_rank_zero(lambda: _remove_spools(out, but=[]))


def _fill(spool: Path, samples: PendingSamples, indices: range) -> None:
    spool.parent.mkdir(parents=True, exist_ok=True)
    spool.touch()
    rest = samples.after(indices, spool.stat().st_size // samples.sample_bytes)
    with spool.open("r+b") as file:
        file.seek((len(indices) - len(rest)) * samples.sample_bytes)
        for batch in samples.part(rest):
            file.write(batch.numpy().tobytes())
            file.flush()
            os.fsync(file.fileno())


def _read(spool: Path, samples: PendingSamples, start: int, end: int) -> Iterator[Tensor]:
    elements = math.prod(samples.codec.shape)
    for first in range(start, end, rows := max(CHUNK_ELEMENTS // elements, 1)):
        values = np.fromfile(
            spool, samples.codec.dtype, min(rows, end - first) * elements, offset=first * samples.sample_bytes
        )
        yield torch.from_numpy(values.reshape(-1, *samples.codec.data_shape))


def _remove_spools(out: Path, but: list[Path]) -> None:
    for file in out.parent.glob(".*.partial"):
        if re.fullmatch(rf"\.{re.escape(out.name)}\.[0-9a-f]{{24}}-\d+\.partial", file.name) and file not in but:
            file.unlink()
