"""Reading many images into one array."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sigmaspace.arrays.bulk_decoding import (
    BulkDecoder,
    Failures,
    failure_report,
    one_at_a_time_if_large,
    readable_headers,
)
from sigmaspace.arrays.folders import File, Listing
from sigmaspace.arrays.formats.decoding import decode
from sigmaspace.arrays.formats.header import Header
from sigmaspace.arrays.image_notes import GUESSES, caveats
from sigmaspace.arrays.image_plans import (
    FilePlan,
    guess_resample,
    plan_one_size,
    plan_tiles,
    require_bounded,
    require_small,
)
from sigmaspace.arrays.resizing import Size
from sigmaspace.data.gaps import declared_gaps, float_type, with_nan
from sigmaspace.data.resampling import Resample
from sigmaspace.devices import CPU, require_memory
from sigmaspace.errors import InputError

#: Decoding a file takes about this many times the memory of its pixels.
COPIES_IN_DECODING = 3


class Images(NamedTuple):
    """Decoded images.

    Attributes:
        examples: [N, pages, H, W, C], without the page or channel axis if its length is 1.
        owners: each example's file index. None for a single multi-page file, whose pages or volumes are the examples.
        resample: the method that was asked for or guessed, if any.
        sizes: each file's own size, by its name.
    """

    examples: np.ndarray
    owners: np.ndarray | None
    channel_axis: str
    notes: list[str]
    resample: Resample | None
    sizes: dict[Path, Size]
    plans: list[FilePlan]


class CacheKey(NamedTuple):
    """What determines decoded pixels, apart from the files' contents and the shape of the result."""

    sizes: list[Size]  # that each file is brought to
    crop: Size | None
    method: Resample


@dataclass(frozen=True)
class ImageOptions:
    """What the caller of `read_images` asked for."""

    size: Size | None
    crop: Size | None
    channels: int | None
    resample: Resample | None
    whole: bool
    sizes: Mapping[str, Any] | None


class DecodingPlan(NamedTuple):
    """How a set of images is decoded. `guess` is the resampling method, if one was needed and none was asked for."""

    files: list[FilePlan]
    channels: int
    method: Resample
    guess: Resample | None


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
    """Decode the images that were `found` at a path. Any of `size`, `channels` and `resample` that is None is chosen.

    Args:
        crop: without a `size`, images keep their own scale, and are cut into tiles that hold every such crop.
        missing: whether files may declare missing values, which become NaN.
        whole: whether the images are not for training, and so may have any `size`.
        sizes: with `crop`, the size that a file is brought to first, by its stem.
    """
    options = ImageOptions(size, crop, channels, resample, whole, sizes)
    if not whole:
        require_small(size, crop)

    failures: Failures = {}  # reported after decoding, which may find more
    images = readable_headers(found.images, failures)
    if not images:
        raise failure_report(failures)
    _require_alike(images, channels)
    if not missing:
        _require_no_gaps(images)
    _require_memory_to_decode(images)

    plan = _plan(images, options)
    examples = _decode_all(path, plan, options, failures)
    return _as_images(examples, found, plan, options)


def _require_alike(images: Sequence[tuple[File, Header]], channels: int | None) -> None:
    fields = {"dtype": "bit depth", "pages": "their number of pages"}
    if channels is None and any(header.stored.bands for _, header in images):
        fields["channels"] = "their number of channels"
    for field, description in fields.items():
        file_with = {getattr(header, field): file for file, header in images}
        if len(file_with) > 1:
            listed = " and ".join(f"{file.name} has {value}" for value, file in file_with.items())
            raise InputError(f"The images differ in {description}: {listed}. Convert them to one format.")


def _require_no_gaps(images: Sequence[tuple[File, Header]]) -> None:
    names = [file.name for file, header in images if header.gaps]
    if not names:
        return
    where = f"the no-data tag or transparency mask of {names[0]}"
    if len(names) > 1:
        where += f" and {len(names) - 1:,} more"
    gaps = sum(header.gaps for _, header in images)
    total = sum(header.values for _, header in images)
    raise declared_gaps(gaps, total, where)


def _require_memory_to_decode(images: Sequence[tuple[File, Header]]) -> None:
    """The images have one dtype, so the one with the most values needs the most memory."""
    file, header = max(images, key=lambda image: image[1].values)
    needed = COPIES_IN_DECODING * header.values * np.dtype(header.dtype).itemsize
    require_memory(needed, CPU, f"Decoding {file.name}", "Split the file.")


def _plan(images: Sequence[tuple[File, Header]], options: ImageOptions) -> DecodingPlan:
    if options.crop and not options.size:
        files = plan_tiles(images, options.crop, options.sizes)
    else:
        files = plan_one_size(images, options.size)
    require_bounded(files)
    channels = options.channels or max(header.channels for _, header in images)

    if not any(file.resizes for file in files):  # then every method gives the same, and one cache entry serves all
        return DecodingPlan(files, channels, method="lanczos", guess=None)
    if options.resample:
        return DecodingPlan(files, channels, method=options.resample, guess=None)
    guess = guess_resample([file for file, _ in images], [header for _, header in images], channels)
    return DecodingPlan(files, channels, method=guess, guess=guess)


def _decode_all(path: Path, plan: DecodingPlan, options: ImageOptions, failures: Failures) -> np.ndarray:
    """[N, pages, H, W, C]."""

    def decode_file(index: int) -> np.ndarray:
        file_plan = plan.files[index]
        with one_at_a_time_if_large(file_plan.header), file_plan.file.open() as file:
            pixels = with_nan(decode(file, plan.channels, file_plan.size, plan.method))
        return file_plan.tiles(pixels)

    first = plan.files[0]
    dtype = np.dtype(first.header.dtype)
    if any(file_plan.header.gaps for file_plan in plan.files):
        dtype = float_type(dtype)  # which can hold NaN
    decoder = BulkDecoder(
        files=[file_plan.file for file_plan in plan.files],
        counts=[file_plan.count for file_plan in plan.files],
        shape=(*first.shape, plan.channels),
        dtype=dtype,
        decode=decode_file,
        failures=failures,
    )

    source: list[object] = [os.fspath(path.resolve()), options.size, options.crop, options.channels, options.resample]
    if options.sizes:
        source.append(sorted(options.sizes.items()))
    key = CacheKey([file_plan.size for file_plan in plan.files], options.crop, plan.method)
    return decoder.read(source, key)


def _as_images(examples: np.ndarray, found: Listing, plan: DecodingPlan, options: ImageOptions) -> Images:
    """Drop the page and channel axes of [N, pages, H, W, C] where they are not needed, and describe the result."""
    header = plan.files[0].header
    is_lone_stack = found.alone and header.pages > 1
    is_flat = header.pages == 1 or (is_lone_stack and header.frames == 1)
    is_grey = plan.channels == 1 or (options.channels is None and _is_grey_stored_as_rgb(examples))
    if is_flat:
        examples = examples.reshape(-1, *examples.shape[2:])
    channel_axis = "last"
    if is_grey:
        examples = examples[..., 0]
        channel_axis = "none"

    owners = None
    if not is_lone_stack:
        owners = np.repeat(np.arange(len(plan.files)), [file_plan.count for file_plan in plan.files])
    notes = [*found.notes, *_notes(plan, options, is_grey, is_flat)]
    own_sizes = {file_plan.file.name: file_plan.header.size for file_plan in plan.files}
    return Images(examples, owners, channel_axis, notes, options.resample or plan.guess, own_sizes, plan.files)


def _is_grey_stored_as_rgb(examples: np.ndarray) -> bool:
    return examples.shape[-1] == 3 and all((example == example[..., :1]).all() for example in examples)


def _notes(plan: DecodingPlan, options: ImageOptions, is_grey: bool, is_flat: bool) -> list[str]:
    counts: Counter[str] = Counter()
    for file_plan in plan.files:
        counts.update(caveats(file_plan.header, plan.channels, options.channels, is_grey, is_flat))

    is_tiled = options.crop and not options.size
    if not is_tiled and not options.whole:
        height, width = plan.files[0].size
        resized = sum(file_plan.resizes for file_plan in plan.files)
        counts[f"resized and centre-cropped to {height}x{width} (--size)"] = resized

    notes = [f"{count:,} of {len(plan.files):,} images {phrase}" for phrase, count in counts.items() if count]
    if plan.guess:
        notes.append(GUESSES[plan.guess])
    return notes
