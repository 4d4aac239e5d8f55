"""A folder with an image for each sample, named by its seed.

Each image names its job in its own metadata. That tells our files from the user's, and lets a killed
job go on, with no other file in the folder.
"""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from PIL.PngImagePlugin import PngInfo

from sigmaspace import cluster
from sigmaspace.data.codec import Codec
from sigmaspace.data.pictures import channels_last, is_picture, to_image
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.files import UNSIGNED, atomic, not_ours, refuse_existing, remove_partials

#: In the Software field of a PNG or a TIFF, which both have near their start.
MARK, MARK_WITHIN = re.compile(rb"sigmaspace job ([0-9a-f]{24})"), 4096


def write_folder(samples: PendingSamples, out: Path, overwrite: bool, data: Iterable[Path]) -> None:
    def prepare() -> tuple[str, bool]:
        identity = samples.identity() or os.urandom(12).hex()
        paths = [path for path in out.glob("*") if _is_among(path.name, samples)]
        marks = [_job_of(path) for path in paths]
        unfinished = len(paths) < len(samples.seeds)
        for path, mark in zip(paths, marks, strict=True):
            if mark is None:
                raise not_ours(path, UNSIGNED)
            if not (unfinished and mark == identity):
                refuse_existing(path, overwrite, data)
        remove_partials(out, lambda name: _is_among(name, samples))
        return identity, not unfinished and set(marks) == {identity}

    (identity, afresh), share = cluster.on_rank_zero(prepare), cluster.share(len(samples.seeds))

    def is_made(index: int) -> bool:
        return not afresh and _job_of(out / _name(samples.seeds[index], samples.codec)) == identity

    rest = samples.after(share, sum(1 for _ in itertools.takewhile(is_made, share)))
    images = (pixels for batch in samples.part(rest) for pixels in channels_last(batch, samples.codec))
    for index, pixels in zip(rest, images, strict=True):
        if not is_made(index):
            with atomic(out / _name(samples.seeds[index], samples.codec), sweep=False) as file:
                _save(pixels, samples.codec, f"sigmaspace job {identity}", file)
    cluster.barrier()


def _is_png(codec: Codec) -> bool:
    """PNG holds 8-bit pictures and 16-bit grey ones. Anything else keeps its depth in a TIFF."""
    return is_picture(codec) and (codec.dtype == "uint8" or (codec.dtype in ("uint16", "bool") and codec.shape[0] == 1))


def _name(seed: int, codec: Codec) -> str:
    return f"{seed:06}.{'png' if _is_png(codec) else 'tif'}"


def _is_among(name: str, samples: PendingSamples) -> bool:
    """In any letter case, which some file systems ignore."""
    stem = name.partition(".")[0]
    return stem.isdecimal() and int(stem) in samples.seeds and name.lower() == _name(int(stem), samples.codec)


def _job_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        match = MARK.search(file.read(MARK_WITHIN))
    return match[1].decode() if match else None


def _save(pixels: np.ndarray, codec: Codec, software: str, file: BinaryIO) -> None:
    if _is_png(codec):
        (text := PngInfo()).add_text("Software", software)
        to_image(pixels).save(file, "PNG", pnginfo=text)
    elif codec.shape[0] == 1:
        tifffile.imwrite(file, pixels[..., 0], photometric="minisblack", software=software)
    else:
        colours = "rgb" if codec.shape[0] in (3, 4) and codec.dtype != "bool" else "minisblack"
        tifffile.imwrite(file, pixels, photometric=colours, planarconfig="contig", software=software)
