"""JPEG as a measurement: a linear transform of a picture, whose coefficients are rounded to multiples of a step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.arrays.formats.colours import LUMA
from sigmaspace.maths.bands import dct_matrix

#: The side of a block.
SIDE = 8
MID_GREY = 128
WHITE = 255
#: Undoing a decoder's interpolation and clipping takes this many corrections.
CORRECTIONS = 8


class Orientation(NamedTuple):
    """How a stored picture is turned to be shown: it may be transposed, and then some axes are flipped."""

    is_transposed: bool
    flipped_axes: tuple[int, ...]

    def apply(self, stored: Tensor) -> Tensor:
        if self.is_transposed:
            stored = stored.mT
        return stored.flip(self.flipped_axes)

    def undo(self, shown: Tensor) -> Tensor:
        stored = shown.flip(self.flipped_axes)
        if self.is_transposed:
            return stored.mT
        return stored

    def stored_size(self, shown: Tensor) -> tuple[int, int]:
        height, width = shown.shape[-2:]
        if self.is_transposed:
            return width, height
        return height, width


#: By the value of the EXIF tag.
ORIENTATIONS = {
    1: Orientation(False, ()),
    2: Orientation(False, (-1,)),
    3: Orientation(False, (-2, -1)),
    4: Orientation(False, (-2,)),
    5: Orientation(True, ()),
    6: Orientation(True, (-1,)),
    7: Orientation(True, (-2, -1)),
    8: Orientation(True, (-2,)),
}


@dataclass(frozen=True)
class Jpeg:
    """How a picture [B, C, H, W] in grey levels was compressed (ITU-T T.81, with the colours of JFIF).

    Attributes:
        tables: the 64 steps of each plane, row by row. There is one plane for grey, and three for colour.
        subsampling: the height and the width of the pixels that share a value of chroma.
        orientation: the EXIF tag by which the picture was turned after it was decoded.
    """

    tables: tuple[tuple[int, ...], ...]
    subsampling: tuple[int, int] = (1, 1)
    orientation: int = 1

    def colours(self, like: Tensor) -> Tensor:
        """The matrix from channels to planes, [C, C]."""
        if len(self.tables) == 1:  # grey, which may be repeated in each channel
            return dct_matrix(like.shape[1], like.dtype, like.device) / like.shape[1] ** 0.5
        red, _, blue = torch.eye(3)
        luma = torch.tensor(LUMA)
        blue_difference = (blue - luma) / (2 - 2 * luma[2])
        red_difference = (red - luma) / (2 - 2 * luma[0])
        return torch.stack([luma, blue_difference, red_difference]).to(like)

    def steps(self, plane: int, like: Tensor) -> Tensor:
        """A plane's table, [8, 8]. A grey picture is known to have no chroma, so that has the finest steps."""
        if plane >= len(self.tables):
            return like.new_ones(SIDE, SIDE)
        return torch.tensor(self.tables[plane]).view(SIDE, SIDE).to(like)

    def pooling(self, plane: int) -> tuple[int, int]:
        """The height and the width of the pixels that share a value of this plane."""
        if plane == 0:
            return 1, 1
        return self.subsampling

    def blocks(self, x: Tensor, plane: int) -> Tensor:
        """Every channel of x as this plane is laid out, [B, C, rows, columns, 8, 8]. The edges repeat to fill it."""
        x = ORIENTATIONS[self.orientation].undo(x)
        tall, wide = self.pooling(plane)
        right = -x.shape[-1] % (SIDE * wide)
        bottom = -x.shape[-2] % (SIDE * tall)
        x = functional.avg_pool2d(functional.pad(x, (0, right, 0, bottom), "replicate"), (tall, wide))
        return x.unflatten(3, (-1, SIDE)).unflatten(2, (-1, SIDE)).transpose(3, 4)

    def whole_blocks(self, x: Tensor) -> list[tuple[int, int]]:
        """For each plane, the rows and the columns of blocks that lie wholly in the picture."""
        height, width = ORIENTATIONS[self.orientation].stored_size(x)
        poolings = [self.pooling(plane) for plane in range(x.shape[1])]
        return [(height // (SIDE * tall), width // (SIDE * wide)) for tall, wide in poolings]

    def analyse(self, x: Tensor) -> list[Tensor]:
        """Each plane's coefficients, [B, rows, columns, 8, 8]."""
        cosines = dct_matrix(SIDE, x.dtype, x.device)
        planes = torch.einsum("kc,bchw->bkhw", self.colours(x), x).split(1, dim=1)
        return [cosines @ self.blocks(values, plane)[:, 0] @ cosines.T for plane, values in enumerate(planes)]

    def synthesise(self, coefficients: Sequence[Tensor], like: Tensor) -> Tensor:
        """A picture that has these coefficients, and chroma that is as smooth as they allow."""
        x = self._decode(coefficients, like, smooth=True)
        if self.subsampling == (1, 1):
            return x
        lost_to_smoothing = _differences(coefficients, self.analyse(x))
        return x + self._decode(lost_to_smoothing, like, smooth=False)

    def stored(self, decoded: Tensor) -> list[Tensor]:
        """The coefficients in the file, from the picture that a decoder made of them."""
        decoded = decoded - MID_GREY
        coefficients = self.analyse(decoded)
        for _ in range(CORRECTIONS):
            shown = self._decode(coefficients, decoded, smooth=True).clamp(-MID_GREY, WHITE - MID_GREY)
            coefficients = _differences(coefficients, self.analyse(shown - decoded))
        # What was cropped from the blocks at the edges is lost, so theirs are not whole steps.
        for plane, (rows, columns) in enumerate(self.whole_blocks(decoded)):
            whole = coefficients[plane][:, :rows, :columns]
            steps = self.steps(plane, whole)
            whole.copy_((whole / steps).round() * steps)
        return coefficients

    def dequantised(self, decoded: Tensor) -> Tensor:
        """The picture whose coefficients are the middles of the file's intervals."""
        return self.synthesise(self.stored(decoded), decoded) + MID_GREY

    def _decode(self, coefficients: Sequence[Tensor], like: Tensor, smooth: bool) -> Tensor:
        """Chroma is repeated, or if `smooth` it is interpolated as libjpeg does it, which changes its coefficients."""
        orientation = ORIENTATIONS[self.orientation]
        height, width = orientation.stored_size(like)
        cosines = dct_matrix(SIDE, like.dtype, like.device)
        mode = "bilinear" if smooth and max(self.subsampling) == 2 else "nearest"
        planes = []
        for plane, blocks in enumerate(coefficients):
            values = (cosines.T @ blocks @ cosines).transpose(2, 3).flatten(3, 4).flatten(1, 2)
            values = functional.interpolate(values[:, None], scale_factor=self.pooling(plane), mode=mode)
            planes.append(values[..., :height, :width])
        to_channels = self.colours(like[:0].cpu()).inverse().to(like)
        return orientation.apply(torch.einsum("ck,bkhw->bchw", to_channels, torch.cat(planes, 1)))


def _differences(planes: Sequence[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    return [plane - other for plane, other in zip(planes, others, strict=True)]
