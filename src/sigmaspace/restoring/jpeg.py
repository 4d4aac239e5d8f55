"""JPEG as a measurement: a linear transform of a picture, whose coefficients are rounded to multiples of a step."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.maths.bands import dct_matrix

SIDE, MID_GREY, WHITE = 8, 128, 255
#: The shares of red, green and blue in luminance.
LUMA = (0.299, 0.587, 0.114)
#: For each EXIF orientation, whether the stored picture is transposed, and the axes that are then flipped.
ORIENTATIONS = {
    1: (False, ()),
    2: (False, (-1,)),
    3: (False, (-2, -1)),
    4: (False, (-2,)),
    5: (True, ()),
    6: (True, (-1,)),
    7: (True, (-2, -1)),
    8: (True, (-2,)),
}
#: Undoing a decoder's interpolation and clipping takes this many corrections.
CORRECTIONS = 8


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
        luma, (red, _, blue) = torch.tensor(LUMA), torch.eye(3)
        return torch.stack([luma, (blue - luma) / (2 - 2 * luma[2]), (red - luma) / (2 - 2 * luma[0])]).to(like)

    def steps(self, plane: int, like: Tensor) -> Tensor:
        """[8, 8]. A grey picture is known to have no chroma."""
        table = self.tables[plane] if plane < len(self.tables) else [1] * SIDE**2
        return torch.tensor(table).view(SIDE, SIDE).to(like)

    def pooling(self, plane: int) -> tuple[int, int]:
        return self.subsampling if plane else (1, 1)

    def blocks(self, x: Tensor, plane: int) -> Tensor:
        """Every channel of x as this plane is laid out, [B, C, rows, columns, 8, 8]. The edges repeat to fill it."""
        is_transposed, flips = ORIENTATIONS[self.orientation]
        x = x.flip(flips).mT if is_transposed else x.flip(flips)
        tall, wide = self.pooling(plane)
        margins = 0, -x.shape[-1] % (SIDE * wide), 0, -x.shape[-2] % (SIDE * tall)
        x = functional.avg_pool2d(functional.pad(x, margins, "replicate"), (tall, wide))
        return x.unflatten(3, (-1, SIDE)).unflatten(2, (-1, SIDE)).transpose(3, 4)

    def analyse(self, x: Tensor) -> list[Tensor]:
        """Each plane's coefficients, [B, rows, columns, 8, 8]."""
        cosines = dct_matrix(SIDE, x.dtype, x.device)
        planes = torch.einsum("kc,bchw->bkhw", self.colours(x), x).split(1, dim=1)
        return [cosines @ self.blocks(values, plane)[:, 0] @ cosines.T for plane, values in enumerate(planes)]

    def synthesise(self, coefficients: Sequence[Tensor], like: Tensor) -> Tensor:
        """A picture that has these coefficients, and chroma that is as smooth as they allow."""
        x = self._enlarged(coefficients, like, smooth=True)
        if self.subsampling == (1, 1):
            return x
        return x + self._enlarged(_differences(coefficients, self.analyse(x)), like, smooth=False)

    def _enlarged(self, coefficients: Sequence[Tensor], like: Tensor, smooth: bool) -> Tensor:
        """Chroma is repeated, or if `smooth` it is interpolated as libjpeg does it, which changes its coefficients."""
        is_transposed, flips = ORIENTATIONS[self.orientation]
        height, width = (like.mT if is_transposed else like).shape[-2:]
        cosines, planes = dct_matrix(SIDE, like.dtype, like.device), []
        mode = "bilinear" if smooth and max(self.subsampling) == 2 else "nearest"
        for plane, blocks in enumerate(coefficients):
            values = (cosines.T @ blocks @ cosines).transpose(2, 3).flatten(3, 4).flatten(1, 2)
            values = functional.interpolate(values[:, None], scale_factor=self.pooling(plane), mode=mode)
            planes.append(values[..., :height, :width])
        inverse = self.colours(like[:0].cpu()).inverse().to(like)
        x = torch.einsum("ck,bkhw->bchw", inverse, torch.cat(planes, 1))
        return (x.mT if is_transposed else x).flip(flips)

    def stored(self, decoded: Tensor) -> list[Tensor]:
        """The coefficients in the file, from the picture that a decoder made of them."""
        decoded = decoded - MID_GREY
        coefficients = self.analyse(decoded)
        for _ in range(CORRECTIONS):
            shown = self._enlarged(coefficients, decoded, smooth=True).clamp(-MID_GREY, WHITE - MID_GREY)
            coefficients = _differences(coefficients, self.analyse(shown - decoded))
        # What was cropped from the blocks at the edges is lost, so theirs are not whole steps.
        inside = self.whole_blocks(decoded)
        for plane, (blocks, (rows, columns)) in enumerate(zip(coefficients, inside, strict=True)):
            steps = self.steps(plane, blocks)
            blocks[:, :rows, :columns] = (blocks[:, :rows, :columns] / steps).round() * steps
        return coefficients

    def dequantised(self, decoded: Tensor) -> Tensor:
        """The picture whose coefficients are the middles of the file's intervals."""
        return self.synthesise(self.stored(decoded), decoded) + MID_GREY

    def whole_blocks(self, x: Tensor) -> list[tuple[int, int]]:
        """For each plane, the rows and the columns of blocks that lie wholly in the picture."""
        height, width = (x.mT if ORIENTATIONS[self.orientation][0] else x).shape[-2:]
        poolings = map(self.pooling, range(x.shape[1]))
        return [(height // (SIDE * tall), width // (SIDE * wide)) for tall, wide in poolings]


def _differences(planes: Sequence[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    return [plane - other for plane, other in zip(planes, others, strict=True)]
