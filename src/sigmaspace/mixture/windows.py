"""Windows of pictures at several scales, and a mixture's denoiser inside them."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from sigmaspace.maths.bands import Bands, dct_matrix
from sigmaspace.maths.tensors import per_example
from sigmaspace.mixture.density import MixtureDensity
from sigmaspace.networks.scales import lowpass_matrix, shrinkage_at, size_at


class Axis(NamedTuple):
    """The positions along one axis of a picture at every scale, one scale after another.

    Attributes:
        side: a window's length, which is the picture's at the coarsest scale.
        firsts, lengths: where each scale begins among the positions, and how many it has, [scales].
        lowpass: how each position is made from the picture's own, [positions, length].
        dct: the picture's lowest cosines, [frequencies, length], and `cosines`, the same at each position.
        pooling: how each of a window's frequencies is the mean of the picture's near it, [scales, side, length].
    """

    side: int
    firsts: Tensor
    lengths: Tensor
    lowpass: Tensor
    dct: Tensor
    cosines: Tensor
    pooling: Tensor

    @classmethod
    def of(cls, length: int, scales: int, frequencies: int, like: Tensor) -> Self:
        lengths = [size_at([length], scale)[0] for scale in range(scales)]
        side = lengths[-1]
        lowpass = torch.cat([lowpass_matrix(length, coarse, like.dtype, like.device) for coarse in lengths])
        dct = dct_matrix(length, like.dtype, like.device)[:frequencies]
        counts = torch.tensor(lengths)
        distances = torch.arange(length) * side / counts[:, None, None] - torch.arange(side)[:, None]
        nearness = (1 - distances.abs()).clamp(min=0)
        pooling = (nearness / nearness.sum(2, keepdim=True)).to(like)
        counts = counts.to(like.device)
        return cls(side, counts.cumsum(0) - counts, counts, lowpass, dct, lowpass @ dct.T, pooling)

    def positions(self, scales: Tensor, places: Tensor) -> Tensor:
        """Those of each window, [W, side], for `places` [W] from 0 to below 1."""
        starts = (places * (self.lengths[scales] - self.side + 1)).long()
        return (self.firsts[scales] + starts)[:, None] + torch.arange(self.side, device=scales.device)


class Windows(NamedTuple):
    """Where W windows lie: their `scales` [W], and their `rows` and `columns` [W, side] among each `Axis`'s positions.

    Each picture of a batch has equally many, one after another.
    """

    scales: Tensor
    rows: Tensor
    columns: Tensor


class WindowedMixture:
    """Cuts windows from pictures, and denoises them as the mixture would as part of their noisy pictures.

    Its denoiser is a filter, plus a correction in the mixture's leading coordinates. The filter reaches only a few
    pixels at the noise levels that a scale serves, so it is applied to the window alone. The correction needs the noise
    of the whole picture only in those coordinates. At the coarsest scale a window is the whole, and all is exact.

    Windows are [W, C, h, w], in the units of `lowpassed`, in which noise keeps its variance.
    """

    def __init__(self, density: MixtureDensity, scales: int) -> None:
        self.density = density
        channels, height, width = density.shape
        like = density.spectrum
        component, row, column = torch.unravel_index(density.leading.cpu(), density.shape)
        vertical = int(row.max()) + 1
        horizontal = int(column.max()) + 1
        #: The block of lowest frequencies that holds the leading coordinates, and their indices in it.
        self.block_shape = channels, vertical, horizontal
        self.leading = ((component * vertical + row) * horizontal + column).to(like.device)
        self.vertical = Axis.of(height, scales, vertical, like)
        self.horizontal = Axis.of(width, scales, horizontal, like)
        self.shrinkages = like.new_tensor([shrinkage_at((height, width), scale) for scale in range(scales)])
        self.rotation = density.rotation if density.rotation.numel() else torch.eye(channels).to(like)
        self.bands = Bands((channels, self.vertical.side, self.horizontal.side), density.rotation)

        log_spectrum = density.spectrum.view(density.shape).log()
        pooled = self.vertical.pooling[:, None] @ log_spectrum @ self.horizontal.pooling[:, None].mT
        self.spectra = pooled.exp().flatten(1)
        (mean,) = density.bands.synthesise(density.centre)
        #: The mean picture at every pair of positions, [vertical positions, horizontal positions, C].
        self.means = (self.vertical.lowpass @ mean @ self.horizontal.lowpass.T).movedim(0, -1).contiguous()

    def windows(self, scales: Tensor, places: Tensor) -> Windows:
        """`places` [W, 2] are from 0 to below 1."""
        rows = self.vertical.positions(scales, places[:, 0])
        columns = self.horizontal.positions(scales, places[:, 1])
        return Windows(scales, rows, columns)

    def cut(self, pictures: Tensor, windows: Windows) -> Tensor:
        rows = self.vertical.lowpass[windows.rows].unflatten(0, (len(pictures), -1))
        strips = torch.einsum("bnhi,bcij->bnchj", rows, pictures).flatten(0, 1)
        return torch.einsum("nchj,nwj->nchw", strips, self.horizontal.lowpass[windows.columns])

    def in_pixel_units(self, values: Tensor, windows: Windows) -> Tensor:
        return values / per_example(self.shrinkages[windows.scales], values)

    def filtered(self, x: Tensor, sigma: Tensor, windows: Windows) -> Tensor:
        """The denoiser of independent coordinates, m + l / (l + sigma^2) (x - m) for each variance l."""
        mean = self.means[windows.rows[:, :, None], windows.columns[:, None]].movedim(-1, 1)
        spectra = self.spectra[windows.scales]
        gains = spectra / (spectra + sigma[:, None] ** 2)
        return mean + self.bands.synthesise(gains * self.bands.analyse(x - mean))

    def correction(
        self,
        pictures: Tensor,
        noise: Tensor,
        other_noise: Tensor,
        sigma: Tensor,
        windows: Windows,
        label: Tensor | None,
    ) -> Tensor:
        """What the mixture adds to `filtered`.

        `noise` is each window's. `other_noise` [W, coordinates] stands for that of the rest of its picture.
        """
        density = self.density
        rows = self.vertical.cosines[windows.rows][:, None]
        columns = self.horizontal.cosines[windows.columns][:, None]

        def in_windows(coordinates: Tensor) -> Tensor:
            return rows @ self._as_block(coordinates) @ columns.mT

        other_noise = other_noise[:, : len(density.leading)]
        whole_noise = other_noise + self._leading_of(rows.mT @ (noise - in_windows(other_noise)) @ columns)
        clean = self._leading_of(self.vertical.dct @ pictures @ self.horizontal.dct.T) - density.centre[density.leading]
        u = clean.repeat_interleave(len(noise) // len(pictures), 0) + sigma[:, None] * whole_noise

        variance = sigma[:, None] ** 2
        log_weights, shift = density.of_class(label)
        by_mixture = density.components.noisy(sigma).score(u - shift, log_weights)
        by_filter = -u / (density.spectrum[density.leading] + variance)
        return in_windows(variance * (by_mixture - by_filter))

    def _leading_of(self, block: Tensor) -> Tensor:
        """The leading coordinates [N, coordinates], from the lowest frequencies of each channel [N, C, ...]."""
        return torch.einsum("kc,ncij->nkij", self.rotation, block).flatten(1)[:, self.leading]

    def _as_block(self, coordinates: Tensor) -> Tensor:
        """The transpose of `_leading_of`."""
        block = coordinates.new_zeros(len(coordinates), *self.block_shape)
        block.flatten(1)[:, self.leading] = coordinates
        return torch.einsum("kc,nkij->ncij", self.rotation, block)
