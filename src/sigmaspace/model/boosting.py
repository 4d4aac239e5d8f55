"""Autoguidance (Karras et al. 2024, arXiv 2406.02507) by a preconditioning's own skip, with no second network."""

from torch import Tensor, nn

from sigmaspace.devices import in_full_precision
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise, Denoiser
from sigmaspace.maths.preconditioning import NO_BOOST
from sigmaspace.maths.tensors import at_least_float32, flat, per_example
from sigmaspace.networks.pyramid import pyramid_in
from sigmaspace.networks.scales import lowpassed, upsampled

#: Octaves are counted down to a picture of this side.
COARSEST_SIDE = 4


def boosted(denoiser: Denoise, boost: float) -> Denoise:
    """M + boost (D - M), where the network of the denoiser D corrects its preconditioning's skip M."""
    if boost == 1:
        return denoiser
    if not isinstance(denoiser, Denoiser):
        raise InputError(f"A boost {NO_BOOST}")
    reason = denoiser.preconditioning.refusal("boost")
    if reason is not None:
        raise InputError(f"A boost {reason}")
    maps_begin_with_skip = denoiser.preconditioning.shows_skip and not denoiser.features
    amplified = AmplifiedWithoutFading if pyramid_in(denoiser) and maps_begin_with_skip else Amplified
    return denoiser.with_network(amplified(denoiser.network, boost))


class Amplified(nn.Module):
    """A network whose output is multiplied by a factor."""

    def __init__(self, network: nn.Module, factor: float) -> None:
        super().__init__()
        self.network = network
        self.factor = factor

    def forward(self, x: Tensor, c_noise: Tensor, **condition: Tensor) -> Tensor:
        return self.factor * at_least_float32(self.network(x, c_noise, **condition))


class AmplifiedWithoutFading(Amplified):
    """Where a picture is smooth, D takes detail out of M, and more of that would leave only fog. So it gets no boost.

    This is like the projection of Sadat et al. 2025 (arXiv 2410.02416), in each octave. `maps` begin with M.
    """

    def forward(self, x: Tensor, c_noise: Tensor, **condition: Tensor) -> Tensor:
        correction = at_least_float32(self.network(x, c_noise, **condition))
        skip = at_least_float32(condition["maps"][:, : x.shape[1]])
        with in_full_precision(x.device):
            return self.factor * correction - (self.factor - 1) * fading(correction, skip)


def fading(change: Tensor, picture: Tensor) -> Tensor:
    """The part of a change F that only weakens the octaves M_k of a picture. Both are [B, C, H, W].

    sum_k min(0, <F, M_k> / |M_k|^2) M_k
    """
    size = picture.shape[2:]
    if min(size) <= COARSEST_SIDE:
        return 0 * change
    coarse = lowpassed(picture, 1)
    octave = picture - upsampled(coarse, 1, size)
    gain = flat(change * octave).sum(1) / (flat(octave).square().sum(1) + 1e-12)
    in_coarser_octaves = upsampled(fading(lowpassed(change, 1), coarse), 1, size)
    return per_example(gain.clamp(max=0), octave) * octave + in_coarser_octaves
