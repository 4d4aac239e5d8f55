"""Working out which pixels a painted mask marks for inpainting: white on black, strokes on a layer, or holes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from sigmaspace.arrays.bulk_decoding import header_of
from sigmaspace.arrays.folders import File
from sigmaspace.arrays.formats.colours import INVERTED, LUMA, full_scale
from sigmaspace.arrays.formats.decoding import decode
from sigmaspace.arrays.formats.header import UnsupportedFormat
from sigmaspace.arrays.resizing import Size, filtered

#: With more colours than this, an image is a picture or has soft edges, and is not a set of flat regions.
FEW_COLOURS = 32
#: A pixel within this share of the full scale from a colour has that colour.
TOLERANCE = 0.1
#: Paint has some colours if this share of it does. The rest may be blurred edges.
MOSTLY = 0.8


class Marks(NamedTuple):
    """Which values are to be inpainted, and the guesses that it took to decide that."""

    mask: np.ndarray
    guesses: Sequence[str] = ()


def read_marks(file: File, size: Size) -> Marks:
    """The marks [pages, *size] of an image file. They are found at the file's own size, and then resized."""
    header = header_of(file)
    if header.stored.bands:
        raise UnsupportedFormat(f"it has {header.channels} bands. A mask for each channel must be a .npy file")
    with file.open() as opened:
        decoded = decode(opened, 4)
    gaps = np.ma.getmaskarray(decoded).max(-1)
    pixels = np.array(decoded)
    colours = pixels[..., :3]
    alpha = pixels[..., 3]
    colours[gaps] = 0
    alpha[gaps] = full_scale(pixels.dtype)
    if not np.isfinite(pixels).all():
        raise ValueError("a mask must hold finite values")

    mask, guesses = with_gaps(_marks(colours, alpha), gaps)
    if INVERTED in header.caveats:
        guesses = ["white is zero, as its photometric tag says", *guesses]
    return Marks(_resized(mask, size), guesses)


def with_gaps(marks: Marks, gaps: np.ndarray) -> Marks:
    """Take into account the values that the mask's own file declares missing."""
    if not gaps.any():
        return marks
    if (marks.mask | gaps).all() and not gaps.all():
        return Marks(~gaps, [*marks.guesses, "the declared gaps are taken for the background, and are kept"])
    return Marks(marks.mask | gaps, [*marks.guesses, "the declared gaps are inpainted too"])


def _marks(colours: np.ndarray, alpha: np.ndarray) -> Marks:
    painted = alpha > alpha.max() / 2
    if not painted.any():
        return Marks(painted)
    if painted.all():
        return _opaque_marks(colours)

    white = full_scale(colours.dtype)
    paint = colours[painted]
    is_white = paint.min(-1) >= (1 - TOLERANCE) * white
    is_black = paint.max(-1) <= TOLERANCE * white
    are_strokes = painted.mean() <= 0.5
    if is_white.all() and are_strokes:
        return Marks(painted)
    if is_white.all():
        return Marks(painted, ["what is white is inpainted, and what is transparent is kept"])
    if is_white.any() and is_black.any() and (is_white | is_black).mean() > MOSTLY:
        mask = painted & _opaque_marks(colours).mask
        return Marks(mask, ["what is white is inpainted, and what is black or transparent is kept"])
    is_opaque = alpha >= (1 - TOLERANCE) * alpha.max()
    if are_strokes and (is_black.all() or _is_flat(colours[is_opaque], white)):
        return Marks(painted, ["the strokes on the transparent layer are inpainted"])
    return Marks(~painted, ["the transparent holes are inpainted"])


def _opaque_marks(colours: np.ndarray) -> Marks:
    """What is white. For a mask of 0 and 1, or of red on black, that is whatever is not black."""
    is_lit = (colours != 0).any(-1)
    has_black = not is_lit.all()
    has_white = (colours.min(-1) >= (1 - TOLERANCE) * full_scale(colours.dtype)).any()
    count = _count_colours(colours[is_lit])
    if count == 0 or (count == 1 and (has_white or has_black)):
        return Marks(is_lit)
    if count <= FEW_COLOURS and has_black and not has_white:
        return Marks(is_lit, ["all that is not black is inpainted"])
    brightness = colours @ np.array(LUMA, np.float32)
    is_bright = brightness > brightness.max() / 2
    return Marks(is_bright, ["all that is over half as bright as the brightest pixel is inpainted"])


def _is_flat(paint: np.ndarray, white: float) -> bool:
    """Whether pixels [n, 3] have a few colours, or mostly one that blurring or compression has shaded."""
    distances = np.abs(paint - np.median(paint, axis=0)).max(-1)
    return _count_colours(paint) <= FEW_COLOURS or (distances <= TOLERANCE * white).mean() > MOSTLY


def _count_colours(colours: np.ndarray) -> int:
    """How many distinct rows there are, counted up to one past `FEW_COLOURS`."""
    for count in range(FEW_COLOURS + 1):
        if not len(colours):
            return count
        colours = colours[(colours != colours[0]).any(-1)]
    return FEW_COLOURS + 1


def _resized(mask: np.ndarray, size: Size) -> np.ndarray:
    """The pixels that are at least half marked, and those under a stroke so thin that it would vanish."""
    if mask.shape[1:] == size:
        return mask
    coverage = filtered(mask[..., None], size, Image.Resampling.BOX)[..., 0]
    is_half_covered = coverage >= 0.5 - 1e-6
    padded = np.pad(is_half_covered, [(0, 0), (1, 1), (1, 1)])
    has_marked_neighbour = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).any((-2, -1))
    return is_half_covered | ((coverage > 0) & ~has_marked_neighbour)
