"""Decoding many files at once: in threads, past damaged ones, and into the cache if the result is large."""

import itertools
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from sigmaspace.arrays.folders import File
from sigmaspace.arrays.formats.decoding import decoder_versions, read_header
from sigmaspace.arrays.formats.header import Header, UnsupportedFormat
from sigmaspace.data.cache import cached
from sigmaspace.data.mapped import is_large
from sigmaspace.errors import InputError

MAX_THREADS = 16
FILES_AT_A_TIME = 4096
#: An interrupted job loses at most this much decoded data.
BLOCK_BYTES = 2**25
MAX_VALUES_IN_PARALLEL = 2**26
_LARGE_FILE_LOCK = threading.Lock()

Result = TypeVar("Result")
#: The error of each file that could not be read, by its name.
Failures = dict[Path, Exception]


def for_each(read: Callable[[int], Result], files: Sequence[File], failures: Failures) -> dict[int, Result]:
    """Call `read` with each file's index, in threads. Errors go into `failures`, so all can be reported at once."""
    results = {}
    with without_size_warning():
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS))
        try:
            for start in range(0, len(files), FILES_AT_A_TIME):
                stop = min(start + FILES_AT_A_TIME, len(files))
                futures = {index: pool.submit(read, index) for index in range(start, stop)}
                for index, future in futures.items():
                    try:
                        results[index] = future.result()
                    except Exception as error:  # each codec raises its own exception types
                        failures[files[index].name] = error.with_traceback(None)
        finally:
            pool.shutdown(cancel_futures=True)
    return results


@contextmanager
def without_size_warning() -> Iterator[None]:
    """Pillow warns of images that are large, but within the limit that the readers set."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        yield


def one_at_a_time_if_large(header: Header) -> AbstractContextManager[object]:
    """Hold this while decoding a file, so that memory does not grow with the number of threads."""
    if header.values > MAX_VALUES_IN_PARALLEL:
        return _LARGE_FILE_LOCK
    return nullcontext()


def failure_report(failures: Failures) -> InputError:
    damaged = []
    unsupported = []
    for name, error in sorted(failures.items()):
        if isinstance(error, UnsupportedFormat):
            unsupported.append(f"  {name}: {error}")
        elif isinstance(error, UnidentifiedImageError):
            damaged.append(f"  {name}: not an image")
        else:
            damaged.append(f"  {name}: {error}")

    lines = []
    if damaged:
        lines += ["These files cannot be read as images. Replace or remove them:", *damaged]
    if unsupported:
        lines += ["These files are in a form that is not supported. Convert them:", *unsupported]
    return InputError("\n".join(lines))


def header_of(file: File) -> Header:
    with file.open() as opened:
        return read_header(opened)


def readable_headers(files: Sequence[File], failures: Failures) -> list[tuple[File, Header]]:
    """The files whose headers can be read, each with its header. The others go into `failures`."""
    headers = for_each(lambda index: header_of(files[index]), files, failures)
    return [(files[index], header) for index, header in headers.items()]


def headers_of(files: Sequence[File]) -> list[tuple[File, Header]]:
    """Each file with its header. If any cannot be read, the error names them all."""
    failures: Failures = {}
    readable = readable_headers(files, failures)
    if failures:
        raise failure_report(failures)
    return readable


class BulkDecoder:
    """Decodes files into one array [sum(counts), *shape], where `decode(i)` gives the `counts[i]` examples of file i.

    If any file fails, or there were `failures` before, the rest are still tried, and one error names them all.
    """

    def __init__(
        self,
        files: Sequence[File],
        counts: Sequence[int],
        shape: tuple[int, ...],
        dtype: np.dtype,
        decode: Callable[[int], np.ndarray],
        failures: Failures | None = None,
    ) -> None:
        self.files = files
        self.first_rows = [0, *itertools.accumulate(counts)]
        self.shape = shape
        self.dtype = dtype
        self.decode = decode
        self.failures = dict(failures or {})

    def read(self, source: object, key: object) -> np.ndarray:
        """The array, in memory or, if it is large, mapped from the cache.

        With the files' contents, `key` must determine every value. An entry in the cache supersedes any other that has
        the same `source`. Both must be JSON-serialisable.
        """
        if self.failures:
            raise self._all_failures(self._blocks())
        full_shape = (self.first_rows[-1], *self.shape)
        if not is_large(full_shape, self.dtype):
            return self._read_in_memory()

        blocks = self._blocks()
        digests = for_each(lambda index: self.files[index].digest(), self.files, self.failures)
        if self.failures:
            raise self._all_failures(blocks)

        def decode_block(index: int) -> np.ndarray:
            examples = self._decode_block(blocks[index], digests)
            if self.failures:
                raise self._all_failures(blocks[index + 1 :])
            return examples

        rows = [self._count_rows(block) for block in blocks]
        content = [decoder_versions(), key, list(digests.values())]
        return cached(full_shape, self.dtype, rows, decode_block, source, content)

    def _read_in_memory(self) -> np.ndarray:
        examples = self._decode_block(range(len(self.files)))
        if self.failures:
            raise failure_report(self.failures)
        return examples

    def _all_failures(self, untried_blocks: Sequence[range]) -> InputError:
        """Decode the other files too, only to find those that are damaged."""
        for block in untried_blocks:
            self._decode_block(block)
        return failure_report(self.failures)

    def _blocks(self) -> list[range]:
        """Runs of files, by their indices, that each decode to about `BLOCK_BYTES`."""
        example_bytes = math.prod(self.shape) * self.dtype.itemsize
        rows_per_block = max(BLOCK_BYTES // example_bytes, 1)
        block_of_file = np.array(self.first_rows[:-1]) // rows_per_block
        _, starts = np.unique(block_of_file, return_index=True)
        return [range(start, stop) for start, stop in itertools.pairwise([*starts.tolist(), len(self.files)])]

    def _count_rows(self, block: range) -> int:
        return self.first_rows[block.stop] - self.first_rows[block.start]

    def _decode_block(self, block: range, digests: dict[int, str] | None = None) -> np.ndarray:
        """The examples of a run of files. With `digests`, a file fails if it has changed since it was hashed."""
        examples = np.empty((self._count_rows(block), *self.shape), self.dtype)
        offset = self.first_rows[block.start]

        def decode_file(position: int) -> None:
            index = block[position]
            examples[self.first_rows[index] - offset : self.first_rows[index + 1] - offset] = self.decode(index)
            if digests and self.files[index].digest() != digests[index]:
                raise ValueError("it changed while it was being read")

        for_each(decode_file, self.files[block.start : block.stop], self.failures)
        return examples
