"""Linear operators of imaging, on signals, images and volumes [B, C, *size]. Each acts on every channel alike."""

from collections.abc import Sequence

import torch
from torch import Tensor

#: A Gaussian kernel ends at this many standard deviations, as in SciPy.
TRUNCATION = 4.0


def gaussian_kernel(std: float, rank: int) -> Tensor:
    """The kernel of `scipy.ndimage.gaussian_filter` over `rank` axes, in float64."""
    radius = int(TRUNCATION * std + 0.5)
    offsets = torch.arange(-radius, radius + 1, dtype=torch.float64)
    line = (-((offsets / std) ** 2) / 2).softmax(0)
    kernel = line
    for _ in range(rank - 1):
        kernel = kernel[..., None] * line
    return kernel


def mirrored(x: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
    """x with a margin before and after each spatial axis, as `numpy.pad` gives in its mode "symmetric"."""
    for axis, (before, after) in enumerate(margins, 2):
        length = x.shape[axis]
        period = 2 * length
        indices = torch.arange(-before, length + after, device=x.device) % period
        x = x.index_select(axis, indices.minimum(period - 1 - indices))
    return x


def blurred(x: Tensor, kernel: Tensor) -> Tensor:
    """The convolution of x with a kernel [*size], as `scipy.ndimage.convolve` gives in its mode "reflect"."""
    padded = mirrored(x, [((side - 1) // 2, side // 2) for side in kernel.shape])
    size = padded.shape[2:]
    axes = tuple(range(-kernel.ndim, 0))
    spectrum = torch.fft.rfftn(padded, dim=axes) * torch.fft.rfftn(kernel.to(x), size)
    circular = torch.fft.irfftn(spectrum, size, axes)
    not_wrapped = [slice(side - 1, None) for side in kernel.shape]
    return circular[(..., *not_wrapped)]


def downscaled(x: Tensor, factor: int) -> Tensor:
    """The mean of each block whose sides are `factor` long."""
    for axis in range(2, x.ndim):
        x = x.unflatten(axis, (-1, factor)).mean(axis + 1)
    return x


def k_space(x: Tensor) -> Tensor:
    """The orthonormal Fourier transform, with the origin at the centre both of x and of the complex result."""
    axes = tuple(range(2, x.ndim))
    spectrum = torch.fft.fftn(torch.fft.ifftshift(x, axes), dim=axes, norm="ortho")
    return torch.fft.fftshift(spectrum, axes)
