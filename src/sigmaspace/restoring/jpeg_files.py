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

#: A decoder's rounding moves a coefficient by about this much, so one that is not zero is beyond the second.
ROUNDING, MIN_COEFFICIENT = 0.45, 2.0
#: The share of coefficients that may be off their steps, and the log odds from which pixels show their JPEG.
STRAY_SHARE, MIN_LOG_ODDS = 0.1, 25.0
MAX_TRACED_BLOCKS, MAX_TRACED_COEFFICIENTS = 256, 512


def jpegs_in(source: Path, names: Sequence[Path]) -> list[Jpeg | None]:
    """For these files of a folder, a zip or one file."""
    with listing(source) as found:
        openers = dict(found.images)
        jpegs = []
        for name in names:
            with openers[name]() as file:
                jpegs.append(_read(file))
        return jpegs


def _read(file: IO[bytes]) -> Jpeg | None:
    """None for any other format, and for the rare JPEG that holds no luminance."""
    try:
        image = JpegImagePlugin.JpegImageFile(file)
    except SyntaxError:  # as Pillow says that a file is of another format
        return None
    if image.mode not in ("L", "RGB") or (image.mode == "RGB" and image.info.get("adobe_transform") == 0):
        return None
    (_, wide, tall, _), (_, chroma_wide, chroma_tall, _) = image.layer[0], image.layer[-1]
    tables = tuple(tuple(max(step, 1) for step in image.quantization[table]) for *_, table in image.layer)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    subsampling = max(tall // chroma_tall, 1), max(wide // chroma_wide, 1)
    return Jpeg(tables, subsampling, orientation if orientation in ORIENTATIONS else 1)


@functools.cache
def _standard() -> list[Jpeg]:
    """What libjpeg writes at each quality from 1 to 100."""
    jpegs = []
    for quality in range(1, 101):
        Image.new("RGB", (SIDE, SIDE)).save(file := io.BytesIO(), "JPEG", quality=quality, subsampling="4:2:0")
        jpegs.append(_read(io.BytesIO(file.getvalue())))
    return [jpeg for jpeg in jpegs if jpeg]


@functools.cache
def _standard_steps() -> Tensor:
    """Those of luminance, [qualities, 64]."""
    return torch.tensor([jpeg.tables[0] for jpeg in _standard()], dtype=torch.float32)


@functools.cache
def quality_of(jpeg: Jpeg) -> int:
    """The quality at which libjpeg's steps for luminance are nearest to these."""
    return 1 + int((_standard_steps() / torch.tensor(jpeg.tables[0])).log().abs().sum(1).argmin())


def traced(picture: Tensor) -> Jpeg | None:
    """The JPEG of libjpeg's that a picture [C, H, W] was decoded from, if its coefficients lie on those steps."""
    full = Jpeg(_standard()[0].tables[: len(picture)])
    side = SIDE * math.isqrt(MAX_TRACED_BLOCKS)
    if min(picture.shape[1:]) < SIDE:
        return None
    # Whole blocks, from all over the picture.
    tiles = picture.float().unfold(1, SIDE, SIDE).unfold(2, SIDE, SIDE).flatten(1, 2)
    tiles = tiles[:, :: math.ceil(tiles.shape[1] * SIDE**2 / side**2)]
    unclipped = ((tiles > 0) & (tiles < WHITE)).flatten(2).all(2).all(0)
    tiles = tiles[:, unclipped] if unclipped.any() else tiles
    luma, *chromas = full.analyse(tiles.transpose(0, 1))
    odds = _log_odds(luma, _standard_steps())
    if odds.max() < MIN_LOG_ODDS:
        return None
    found = _standard()[int(odds.argmax())]
    if not chromas:
        return Jpeg(found.tables[:1])
    has_full_chroma = _log_odds(torch.cat(chromas), found.steps(1, luma).view(1, -1)) > 0
    return Jpeg(found.tables) if has_full_chroma else found


def _log_odds(coefficients: Tensor, steps: Tensor) -> Tensor:
    """That blocks [..., 8, 8] were rounded to each table of `steps` [tables, 64], and do not lie anywhere."""
    coefficients = coefficients.reshape(-1, SIDE**2).abs()
    counts = coefficients > MIN_COEFFICIENT
    counts[:, 0] = False
    blocks, frequencies = counts.nonzero()[:: max(int(counts.sum()) // MAX_TRACED_COEFFICIENTS, 1)].T
    # A picture that repeats itself would count each coincidence many times.
    pairs = torch.stack([coefficients[blocks, frequencies].round(decimals=3), frequencies.float()]).T
    sizes, frequencies = (pairs.unique(dim=0) if len(pairs) else pairs).T
    steps = steps[:, frequencies.long()]
    errors = sizes - (sizes / steps).round().clamp(min=1) * steps
    densities = (-((errors / ROUNDING) ** 2) / 2).exp() / (ROUNDING * math.sqrt(2 * math.pi))
    return ((1 - STRAY_SHARE) * densities * steps + STRAY_SHARE).log().sum(1)
