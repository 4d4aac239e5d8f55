"""Reading many images into one array."""

import itertools
import math
import operator
import os
import statistics
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from sigmaspace.arrays.folders import File, Listing, partner_sizes
from sigmaspace.arrays.formats.decoding import MAX_FILE_PIXELS, Header, decode, decoders, read_header
from sigmaspace.arrays.formats.tiff import Unsupported
from sigmaspace.arrays.resizing import Resample, Size, look_like_labels
from sigmaspace.data.cache import cached
from sigmaspace.data.gaps import declared_gaps, float_type, with_nan
from sigmaspace.data.layout import tile_corners
from sigmaspace.data.mapped import is_large
from sigmaspace.devices import CPU, require_memory
from sigmaspace.errors import InputError

MAX_PIXELS = 1024 * 1024  # of an example, after resizing
MAX_UNRESIZED_PIXELS = 512 * 512  # larger images are scaled down by default
AUTOMATIC_SIDE = 64
#: Of a size that nobody asked for. A network's memory follows the longer side, since the shorter one sets its depth.
MAX_AUTOMATIC_SIDE = 2048
FILES_AT_A_TIME = 4096
#: An interrupted job loses at most this much decoded data.
BLOCK_BYTES = 2**25
#: How many files are examined to decide whether a data set holds label maps.
FILES_EXAMINED = 32
GUESSES = {
    "nearest": "The images look like label maps, and were resized by nearest neighbour (--resample lanczos blends)",
    "lanczos": "The images look like pictures, and were resized by Lanczos (--resample nearest keeps labels)",
    "area": "The images look like measurements, and were resized by averaging (--resample nearest keeps labels)",
}
COPIES_IN_DECODING = 3
MAX_VALUES_IN_PARALLEL = 2**26
_DECODING_LARGE = threading.Lock()
Result = TypeVar("Result")
Failures = dict[Path, Exception]


@dataclass(frozen=True)
class Plan:
    """How a file becomes examples: it is brought to `size`, and a `tile` is cut at each of the `corners`."""

    file: File
    header: Header
    size: Size
    tile: Sequence[int]
    corners: Sequence[Sequence[int]]

    @property
    def count(self) -> int:
        return self.header.frames * len(self.corners)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one example, without its channels."""
        return self.header.pages, *self.tile

    def tiles(self, pixels: np.ndarray) -> np.ndarray:
        """[frames * pages, *size, ...] -> [count, *shape, ...]."""
        volumes = pixels.reshape(self.header.frames, self.header.pages, *pixels.shape[1:])
        height, width = self.tile
        return np.concatenate([volumes[:, :, y : y + height, x : x + width] for y, x in self.corners])


class Images(NamedTuple):
    """Decoded images. `examples` is [N, pages, H, W, C], without the page or channel axis if its length is 1.

    `owners` gives each example's file index. It is None for a single multi-page file, whose pages or volumes are the
    examples. `sizes` are the files' own, by name.
    """

    examples: np.ndarray
    owners: np.ndarray | None
    channel_axis: str
    notes: list[str]
    resample: Resample | None
    sizes: dict[Path, Size]
    plans: list[Plan]


def read_images(
    path: Path,
    found: Listing,
    size: Size | None,
    crop: Size | None,
    channels: int | None,
    resample: Resample | None,
    missing: bool,
    whole: bool = False,
    sizes: Mapping[str, Any] | None = None,
) -> Images:
    """Decode the listed images, which may be of any `size` if they are to be used `whole`, and not trained on.

    With `crop` and no `size`, a file may give several examples, and is resized only if `sizes` has its stem.
    """
    if not whole:
        require_small(size, crop)
    source = [os.fspath(path.resolve()), size, crop, channels, resample, *([sorted(sizes.items())] if sizes else [])]
    failures: Failures = {}
    readable = for_each(lambda index: header_of(found.images[index]), found.images, failures)
    files, headers = [found.images[index] for index in readable], list(readable.values())
    if not headers:
        raise failure_report(failures)
    _require_alike(files, headers, channels, missing)
    _require_room_to_decode(files, headers)
    own = {file.name: header.size for file, header in zip(files, headers, strict=True)}
    count = channels or max(header.channels for header in headers)
    if crop and not size:
        tile, corners = tile_corners(list(own), wanted := partner_sizes(own, sizes), crop)
    else:
        tile = size = size or automatic_size(list(own.values()))
        wanted, corners = [size] * len(own), [[(0, 0)]] * len(own)
    resized = sum(map(operator.ne, own.values(), wanted))
    guess = guess_resample(files, headers, count) if resized and resample is None else None
    method = (resample or guess or "lanczos") if resized else "lanczos"
    plans = [Plan(files[index], headers[index], wanted[index], tile, corners[index]) for index in range(len(files))]
    shape = (*plans[0].shape, count)
    _require_bounded(plans)

    def examples_of(index: int) -> np.ndarray:
        with turn_for(headers[index]), files[index].open() as file:
            pixels = with_nan(decode(file, count, wanted[index] if size or sizes else None, method))
        return plans[index].tiles(pixels)

    rows = [plan.count for plan in plans]
    dtype = float_type(headers[0].dtype) if any(header.gaps for header in headers) else np.dtype(headers[0].dtype)
    examples = gather(files, rows, shape, dtype, examples_of, failures, source, [size, crop, method, *source[5:]])
    grey = count == 1 or (channels is None and count == 3 and all((one == one[..., :1]).all() for one in examples))
    stack = found.alone and headers[0].pages > 1
    flat = headers[0].pages == 1 or (stack and headers[0].frames == 1)
    examples = examples.reshape(-1, *shape[1:]) if flat else examples
    notes = Counter(note for header in headers for note in caveats(header, count, channels, grey, flat))
    notes[f"resized and centre-cropped to {tile[0]}x{tile[1]} (--size)"] = resized if size and not whole else 0
    return Images(
        examples[..., 0] if grey else examples,
        None if stack else np.repeat(np.arange(len(files)), rows),
        "none" if grey else "last",
        [
            *found.notes,
            *(f"{times:,} of {len(files):,} images {note}" for note, times in notes.items() if times),
            *([GUESSES[guess]] if guess else []),
        ],
        resample or guess,
        own,
        plans,
    )


def require_small(size: Size | None, crop: Size | None) -> None:
    if (asked := size or crop) and math.prod(asked) > MAX_PIXELS:
        raise InputError(
            f"A size of {asked[0]}x{asked[1]} is past the limit of {MAX_PIXELS:,} pixels. Lower "
            f"{'--size' if size else '--crop'}."
        )


def _require_room_to_decode(files: Sequence[File], headers: Sequence[Header]) -> None:
    sizes = [header.values * np.dtype(header.dtype).itemsize for header in headers]
    largest = files[int(np.argmax(sizes))]
    require_memory(COPIES_IN_DECODING * max(sizes), CPU, f"Decoding {largest.name}", "Split the file.")


def turn_for(header: Header) -> AbstractContextManager[Any]:
    """Large files are decoded one at a time, so that memory does not grow with the number of threads."""
    return _DECODING_LARGE if header.values > MAX_VALUES_IN_PARALLEL else nullcontext()


def _require_bounded(plans: Sequence[Plan]) -> None:
    """A small file of many pages can grow without bound when each is enlarged."""
    for plan in plans:
        pages = plan.header.frames * plan.header.pages
        if pages * math.prod(plan.size) > MAX_FILE_PIXELS:
            raise InputError(
                f"At a size of {plan.size[0]}x{plan.size[1]}, the {pages:,} pages of {plan.file.name} are past the "
                f"limit of {MAX_FILE_PIXELS:,} pixels in a file. Lower --size, or split the file."
            )


def headers_of(files: Sequence[File]) -> list[tuple[File, Header]]:
    failures: Failures = {}
    headers = for_each(lambda index: header_of(files[index]), files, failures)
    if failures:
        raise failure_report(failures)
    return list(zip(files, headers.values(), strict=True))


def _require_alike(files: Sequence[File], headers: Sequence[Header], channels: int | None, missing: bool) -> None:
    fields = {"dtype": "bit depth", "pages": "their number of pages"}
    if channels is None and any(header.stored.bands for header in headers):
        fields["channels"] = "their number of channels"
    for field, what in fields.items():
        if len(kinds := {getattr(header, field): file for file, header in zip(files, headers, strict=True)}) > 1:
            listed = " and ".join(f"{file.name} has {kind}" for kind, file in kinds.items())
            raise InputError(f"The images differ in {what}: {listed}. Convert them to one format.")
    gapped = [file.name for file, header in zip(files, headers, strict=True) if header.gaps]
    if gapped and not missing:
        total = sum(header.values for header in headers)
        where = f"the no-data tag or transparency mask of {gapped[0]}"
        where += f" and {len(gapped) - 1:,} more" * (len(gapped) > 1)
        raise declared_gaps(sum(header.gaps for header in headers), total, where)


def caveats(header: Header, count: int, asked: int | None, grey: bool, flat: bool) -> Iterator[str]:
    """Yield notes for the user on how a file was read."""
    stored = header.stored
    yield from header.caveats
    if stored.alpha and count in (1, 3):
        yield "had transparency, and were composited on white (--channels 4 keeps it)"
    elif stored.alpha and asked is None:
        yield f"have alpha, which was kept as a channel (--channels {stored.colours} composites them on white)"
    if stored.bands and count < header.channels:
        yield f"have {header.channels} bands, of which only red, green and blue were read (--channels)"
    if header.channels == 1 and not grey:
        yield f"were grey, and were given {count} channels like the rest"
    if header.pages > 1 or stored.bands:
        if flat:
            layout = f"{header.pages:,} examples" if header.pages > 1 else "one example"
        else:
            layout = f"{f'{header.frames:,} volumes' if header.frames > 1 else 'one volume'} of depth {header.pages:,}"
        axes = f"have the axes {header.axes}, and " if header.axes else ""
        yield f"{axes}were each read as {layout}, with {'1 channel' if grey else f'{count} channels'}"


def guess_resample(files: Sequence[File], headers: Sequence[Header], channels: int) -> Resample:
    """Choose one resampling method for the data set. JPEG rules out label maps, and Lanczos can overshoot."""

    def examined() -> Iterator[np.ndarray]:
        for index in np.unique(np.linspace(0, len(files) - 1, FILES_EXAMINED).astype(int)):
            # A damaged file is reported later, together with the others.
            with suppress(Exception), files[index].open() as file, warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)
                pixels = decode(file, channels)
                yield pixels

    if not any(header.lossy for header in headers) and look_like_labels(examined()):
        return "nearest"
    return "lanczos" if headers[0].dtype == "uint8" else "area"


def gather(
    files: Sequence[File],
    rows: Sequence[int],
    shape: tuple[int, ...],
    dtype: np.dtype,
    examples_of: Callable[[int], np.ndarray],
    failures: Failures,
    source: Any,
    options: Any,
) -> np.ndarray:
    """Gather the `rows` examples of each file into one array, in memory or, if it is large, in the cache."""
    firsts = [0, *itertools.accumulate(rows)]
    digests: dict[int, str] = {}

    def block(start: int, stop: int) -> np.ndarray:
        examples = np.empty((firsts[stop] - firsts[start], *shape), dtype)

        def store(offset: int) -> None:
            index = start + offset
            examples[firsts[index] - firsts[start] : firsts[index + 1] - firsts[start]] = examples_of(index)
            if digests and files[index].digest() != digests[index]:
                raise ValueError("it changed while it was being read")

        for_each(store, files[start:stop], failures)
        return examples

    def checked_block(index: int) -> np.ndarray:
        examples = block(*edges[index : index + 2])
        if failures:  # find the other damaged files too, but cache nothing more
            for start, stop in itertools.pairwise(edges[index + 1 :]):
                block(start, stop)
            raise failure_report(failures)
        return examples

    if not is_large((firsts[-1], *shape), dtype):
        edges = [0, len(files)]
        return checked_block(0)
    block_rows = max(BLOCK_BYTES // (math.prod(shape) * dtype.itemsize), 1)
    edges = [*np.unique(np.array(firsts[:-1]) // block_rows, return_index=True)[1].tolist(), len(files)]
    if not failures:
        digests = for_each(lambda index: files[index].digest(), files, failures)
    if failures:
        digests = {}
        return checked_block(0)
    counts = [firsts[stop] - firsts[start] for start, stop in itertools.pairwise(edges)]
    content = [decoders(), options, list(digests.values())]
    return cached((firsts[-1], *shape), dtype, counts, checked_block, source, content)


def for_each(read: Callable[[int], Result], files: Sequence[File], failures: Failures) -> dict[int, Result]:
    """Read files in parallel, and continue past damaged ones so that all of them can be reported at once."""
    results = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
        try:
            for first in range(0, len(files), FILES_AT_A_TIME):
                futures = [pool.submit(read, index) for index in range(len(files))[first : first + FILES_AT_A_TIME]]
                for index, future in enumerate(futures, first):
                    try:
                        results[index] = future.result()
                    except Exception as error:  # each codec raises its own exception types
                        failures[files[index].name] = error.with_traceback(None)
        finally:
            pool.shutdown(cancel_futures=True)
    return results


def failure_report(failures: Failures) -> InputError:
    headings = {
        False: "These files cannot be read as images. Replace or remove them:",
        True: "These files are in a form that is not supported. Convert them:",
    }
    lines = []
    for unsupported, heading in headings.items():
        causes = [
            f"  {name}: {'not an image' if isinstance(error, UnidentifiedImageError) else error}"
            for name, error in sorted(failures.items())
            if isinstance(error, Unsupported) == unsupported
        ]
        lines += [heading, *causes] if causes else []
    return InputError("\n".join(lines))


def header_of(file: File) -> Header:
    with file.open() as opened:
        return read_header(opened)


def automatic_size(sizes: Sequence[Size]) -> Size:
    """Return the images' size if they share a moderate one, and otherwise their median shape, scaled down."""
    height, width = (statistics.median_low(lengths) for lengths in zip(*sizes, strict=True))
    is_moderate = len(set(sizes)) == 1 and height * width <= MAX_UNRESIZED_PIXELS
    shrink = 1 if is_moderate else min(AUTOMATIC_SIDE / min(height, width), 1)
    size = round(height * shrink), round(width * shrink)
    if max(size) > MAX_AUTOMATIC_SIDE:
        raise InputError(
            f"Images of {height:,} by {width:,} pixels are too long to train on whole: the limit for a side is "
            f"{MAX_AUTOMATIC_SIDE:,}. Train on patches with --crop {min(*size, AUTOMATIC_SIDE)}, or choose a --size."
        )
    return size
