"""Finding how a picture was compressed: from its JPEG file, or else from the traces in its pixels."""

import functools
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import torch
from PIL import ExifTags, Image, JpegImagePlugin
from torch import Tensor

from sigmaspace.arrays.folders import listing
from sigmaspace.restoring.jpeg import ORIENTATIONS, SIDE, WHITE, Jpeg

#: A decoder's rounding of the pixels moves a coefficient by about this much.
ROUNDING_ERROR = 0.45
#: A coefficient that is smaller than this is taken to be zero.
MIN_COEFFICIENT = 2.0
#: The share of coefficients that may be off their steps.
STRAY_SHARE = 0.1
#: The log odds from which pixels are believed to have been through a JPEG.
MIN_LOG_ODDS = 25.0
MAX_BLOCKS_EXAMINED = 256
MAX_COEFFICIENTS_EXAMINED = 512


def jpegs_in(source: Path, names: Sequence[Path]) -> list[Jpeg | None]:
    """The compression of each of these files of a folder, a zip or one file, if it is a JPEG."""
    with listing(source) as found:
        openers = dict(found.images)
        jpegs = []
        for name in names:
            with openers[name]() as file:
                jpegs.append(_read_jpeg(file))
        return jpegs


def jpeg_from_pixels(picture: Tensor) -> Jpeg | None:
    """The JPEG of libjpeg's that a picture [C, H, W] was decoded from, if its coefficients lie on those steps."""
    if min(picture.shape[1:]) < SIDE:
        return None
    without_subsampling = Jpeg(_standard_jpegs()[0].tables[: len(picture)])
    luma, *chromas = without_subsampling.analyse(_some_blocks(picture))
    odds = _log_odds(luma, _standard_luma_steps())
    if odds.max() < MIN_LOG_ODDS:
        return None

    found = _standard_jpegs()[int(odds.argmax())]
    if not chromas:
        return Jpeg(found.tables[:1])
    has_full_chroma = _log_odds(torch.cat(chromas), found.steps(1, luma).view(1, -1)) > 0
    if has_full_chroma:
        return Jpeg(found.tables)
    return found


@functools.cache
def quality_of(jpeg: Jpeg) -> int:
    """The quality at which libjpeg's steps for luminance are nearest to these."""
    distances = (_standard_luma_steps() / torch.tensor(jpeg.tables[0])).log().abs().sum(1)
    return 1 + int(distances.argmin())


def _read_jpeg(file: IO[bytes]) -> Jpeg | None:
    """None for any other format, and for the rare JPEG that holds no luminance."""
    try:
        image = JpegImagePlugin.JpegImageFile(file)
    except SyntaxError:  # as Pillow says that a file is of another format
        return None
    is_stored_as_rgb = image.mode == "RGB" and image.info.get("adobe_transform") == 0
    if image.mode not in ("L", "RGB") or is_stored_as_rgb:
        return None

    # Each layer is its id, its horizontal and vertical sampling factors, and the index of its table.
    tables = tuple(tuple(max(step, 1) for step in image.quantization[table]) for *_, table in image.layer)
    _, luma_wide, luma_tall, _ = image.layer[0]
    _, chroma_wide, chroma_tall, _ = image.layer[-1]
    subsampling = (max(luma_tall // chroma_tall, 1), max(luma_wide // chroma_wide, 1))
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    if orientation not in ORIENTATIONS:
        orientation = 1
    return Jpeg(tables, subsampling, orientation)


@functools.cache
def _standard_jpegs() -> list[Jpeg]:
    """What libjpeg writes at each quality from 1 to 100."""
    jpegs = []
    for quality in range(1, 101):
        file = io.BytesIO()
        Image.new("RGB", (SIDE, SIDE)).save(file, "JPEG", quality=quality, subsampling="4:2:0")
        file.seek(0)
        jpegs.append(_read_jpeg(file))
    return [jpeg for jpeg in jpegs if jpeg]


@functools.cache
def _standard_luma_steps() -> Tensor:
    """[qualities, 64]."""
    return torch.tensor([jpeg.tables[0] for jpeg in _standard_jpegs()], dtype=torch.float32)


def _some_blocks(picture: Tensor) -> Tensor:
    """Whole blocks [n, C, 8, 8] from all over a picture, without those that were clipped unless all were."""
    blocks = picture.float().unfold(1, SIDE, SIDE).unfold(2, SIDE, SIDE).flatten(1, 2)
    blocks = blocks[:, :: math.ceil(blocks.shape[1] / MAX_BLOCKS_EXAMINED)]
    is_unclipped = ((blocks > 0) & (blocks < WHITE)).flatten(2).all(2).all(0)
    if is_unclipped.any():
        blocks = blocks[:, is_unclipped]
    return blocks.transpose(0, 1)


def _log_odds(coefficients: Tensor, steps: Tensor) -> Tensor:
    """That blocks [..., 8, 8] were rounded to each table of `steps` [tables, 64], against their lying anywhere."""
    sizes, frequencies = _nonzero_coefficients(coefficients)
    steps = steps[:, frequencies]
    errors = sizes - (sizes / steps).round().clamp(min=1) * steps
    densities = (-((errors / ROUNDING_ERROR) ** 2) / 2).exp() / (ROUNDING_ERROR * math.sqrt(2 * math.pi))
    return ((1 - STRAY_SHARE) * densities * steps + STRAY_SHARE).log().sum(1)


def _nonzero_coefficients(coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """The sizes of some that are neither zero nor a block's mean, and the index of each one's frequency."""
    all_sizes = coefficients.reshape(-1, SIDE**2).abs()
    is_informative = all_sizes > MIN_COEFFICIENT
    is_informative[:, 0] = False
    stride = max(int(is_informative.sum()) // MAX_COEFFICIENTS_EXAMINED, 1)
    blocks, frequencies = is_informative.nonzero()[::stride].T

    pairs = torch.stack([all_sizes[blocks, frequencies].round(decimals=3), frequencies.float()]).T
    if len(pairs):  # a picture that repeats itself would count each coincidence many times
        pairs = pairs.unique(dim=0)
    return pairs[:, 0], pairs[:, 1].long()
